"""Searches a gallery for a probe, and decides whether a score is a match."""
