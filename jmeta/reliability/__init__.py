"""Fitting what says how far a prediction holds: novelty and drift detectors, and error quantiles."""
