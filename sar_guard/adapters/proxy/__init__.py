"""Guards chat completions on their way between a client and a server."""
