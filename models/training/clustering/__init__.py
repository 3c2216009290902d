"""Nearest neighbors and pseudo-labels."""
