"""Layers that users' pickled models name. Their paths may never change."""
