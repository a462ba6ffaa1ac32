"""The versioned report and its writers."""
