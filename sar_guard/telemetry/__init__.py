"""Reports verdicts to the outside."""
