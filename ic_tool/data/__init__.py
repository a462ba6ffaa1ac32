"""The spec, the sources and the splits."""
