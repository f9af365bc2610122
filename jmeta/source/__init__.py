"""The source side, computed once and reused by every fit."""
