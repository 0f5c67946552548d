"""Where samples come from: a live model, or a stored trace."""
