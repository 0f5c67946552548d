"""The one way from a trace to a verdict and an action: `plan`, `judge`, `act`."""
