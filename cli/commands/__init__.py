"""One file a command: it parses, calls one workflow and shows the result."""
