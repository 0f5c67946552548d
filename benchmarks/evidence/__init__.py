"""What the evidence beyond the samples adds, and what it costs."""
