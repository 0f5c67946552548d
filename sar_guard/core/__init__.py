"""The records, protocols and plumbing that every other part uses."""
