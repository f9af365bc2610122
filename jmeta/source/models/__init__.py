"""Models of the source, from canonical rows to its labels."""
