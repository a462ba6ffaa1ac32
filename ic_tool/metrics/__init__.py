"""Scores, intervals and gates: predictions in, numbers out."""
