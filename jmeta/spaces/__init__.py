"""Metaphor spaces. A new one is one file here, and one entry in `registry.SPACES`."""
