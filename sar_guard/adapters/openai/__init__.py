"""Guards a client of the `openai` package, at the point where it sends a request."""
