"""Galleries, and their images, cameras, identities and holds."""
