"""Decodes video files and live streams."""
