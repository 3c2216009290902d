"""Alembic migrations. `reid serve` applies them."""
