"""From rows to the head's inputs: capturing, caching and spilling them."""
