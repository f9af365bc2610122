"""Class mapping, Bayesian model averaging and label propagation."""
