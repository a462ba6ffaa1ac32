"""Figures fit for a paper, drawn from a Report."""
