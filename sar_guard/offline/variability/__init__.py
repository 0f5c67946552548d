"""Compares how much the answers of several versions of an app vary."""
