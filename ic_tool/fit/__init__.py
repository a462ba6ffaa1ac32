"""Losses, solvers and selection: features in, a head out."""
