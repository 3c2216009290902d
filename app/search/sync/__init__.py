"""Synchronizes each gallery's index and snapshots with the database."""
