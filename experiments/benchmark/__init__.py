"""The tasks, the peers' stored results and the scoring behind `python -m experiments.scoreboard`."""
