"""Backups: one file with a database snapshot and the model files that it references."""
