"""The gateway: HTTP routes, services, the database, the search index and the `reid` command."""
