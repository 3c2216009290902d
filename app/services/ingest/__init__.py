"""Validates, deduplicates and stores uploaded images and precomputed vectors."""
