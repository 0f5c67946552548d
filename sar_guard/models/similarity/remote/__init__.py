"""A similarity model on another machine. Nothing here imports torch."""
