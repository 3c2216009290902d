"""Reads directories, archives, manifests and tracker output, and sends them to a service."""
