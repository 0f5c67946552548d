"""Measures how well the estimators find a model's mistakes."""
