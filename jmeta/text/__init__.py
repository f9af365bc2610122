"""Tokenization, spelling similarity, word alignment and dictionary look-up."""
