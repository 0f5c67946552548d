"""From labelled answers to a threshold with a promise."""
