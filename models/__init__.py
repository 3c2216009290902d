"""Extractors, learning, re-ranking, metrics and dataset readers, all on plain arrays."""
