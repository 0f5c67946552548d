"""How well answers are checked against their documents."""
