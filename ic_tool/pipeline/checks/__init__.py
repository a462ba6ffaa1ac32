"""Signs that the data or the result is not what it seems."""
