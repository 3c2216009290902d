"""The directory of the Alembic migrations, and the name of Alembic's version table."""

from importlib.resources import files
from pathlib import Path

MIGRATIONS_DIRECTORY, VERSION_TABLE = Path(str(files("migrations"))), "alembic_version"
