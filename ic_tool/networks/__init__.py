"""The networks that ictool knows by name."""
