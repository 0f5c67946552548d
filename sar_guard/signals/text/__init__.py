"""Splits text into sentences, words and tokens."""
