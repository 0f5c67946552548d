"""Reads JSON, its schema and its values."""
