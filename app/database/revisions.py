"""The schema at each revision, which the migrations alone define."""

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError

from app.database.migration_paths import MIGRATIONS_DIRECTORY, VERSION_TABLE
from app.errors import ConflictError


def _create_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config


def is_known_revision(revision: str) -> bool:
    scripts = ScriptDirectory.from_config(_create_config()).walk_revisions()
    return revision in {script.revision for script in scripts}


def get_revision(connection: sa.Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def upgrade_schema(connection: sa.Connection, revision: str) -> None:
    config = _create_config()
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise ConflictError(f"a later release wrote this database: {error}") from error


def reflect_tables(revision: str) -> list[sa.Table]:
    """Return the tables that the migrations define at `revision`, in foreign key order."""
    schema = sa.MetaData()
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as connection:
        upgrade_schema(connection, revision)
        schema.reflect(connection)
    return [table for table in schema.sorted_tables if table.name != VERSION_TABLE]
