"""Images whose labels are boxes."""
