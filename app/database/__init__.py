"""The database tables, connections, and queries that several services share."""
