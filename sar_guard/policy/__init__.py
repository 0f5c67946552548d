"""Decides what a confidence leads to."""
