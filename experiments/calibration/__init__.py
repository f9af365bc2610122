"""The tasks and the fitting behind `python -m experiments.fit_selection`."""
