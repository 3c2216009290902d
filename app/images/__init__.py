"""Decodes uploaded files into crops, and encodes crops for storage."""
