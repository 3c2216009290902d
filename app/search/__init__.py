"""The indexes: caches of the database, one for each gallery."""
