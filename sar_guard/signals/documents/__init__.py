"""Holds the claims of a reply against the documents of its call."""
