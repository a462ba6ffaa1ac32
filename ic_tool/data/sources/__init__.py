"""One file for each kind of place that rows come from."""
