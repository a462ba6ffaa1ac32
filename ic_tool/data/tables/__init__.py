"""Reading tables however they were saved, and turning their cells into inputs and labels."""
