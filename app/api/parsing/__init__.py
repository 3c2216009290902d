"""Parsers for multipart and JSON bodies that keep memory bounded."""
