"""The models that run in this process or behind a service: for similarity, and for generation."""
