"""A chat model that runs in this process, on transformers."""
