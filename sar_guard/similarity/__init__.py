"""Compares the texts of a trace, and gives the evidence that estimators read."""
