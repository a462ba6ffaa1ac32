"""From a checkpoint to something that runs."""
