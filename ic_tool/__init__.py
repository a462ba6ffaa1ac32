"""Calibrate a PyTorch checkpoint: the same file, with a better last layer."""
