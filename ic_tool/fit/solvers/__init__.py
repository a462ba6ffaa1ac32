"""Minimising a loss over a head's parameters."""
