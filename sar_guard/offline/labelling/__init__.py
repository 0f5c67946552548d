"""A judge model labels logged answers."""
