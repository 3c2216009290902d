"""Authentication and authorization: API keys, roles, and the current principal."""
