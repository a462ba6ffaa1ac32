"""One file a format: read it, and write it back with a new head."""
