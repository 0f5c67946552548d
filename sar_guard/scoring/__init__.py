"""Turns evidence into scores. No model is called here."""
