"""Running a torch module, and finding its head."""
