"""Prediction from plain data. Nothing here imports JAX or scikit-learn."""
