"""The ways in. Each translates between one framework and the engine."""
