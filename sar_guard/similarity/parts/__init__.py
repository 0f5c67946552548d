"""Compares an answer part by part: its fields, its tool calls or its sentences."""
