"""Tracks, and their grouping into people."""
