"""Draws samples from a model and turns its replies into generations."""
