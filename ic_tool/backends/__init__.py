"""What runs a model and finds its head."""
