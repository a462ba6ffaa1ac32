"""Models with an output for each pixel or token: fitted on a sample of positions, and measured on all."""
