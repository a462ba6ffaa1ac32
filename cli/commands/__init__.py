"""One file a command: it parses, calls one public function and shows the result."""
