"""Figures fit for a paper, drawn from a Record."""
