"""How well the default estimator judges each kind of reply."""
