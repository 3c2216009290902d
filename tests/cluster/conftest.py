import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from app.database.jobs import LeasedDatabase, claim_job, release_jobs
from app.database.tables import jobs
from app.services.context import open_context
from tests.support.stores import build_settings
from worker.attempt import Attempt


@dataclass
class Machines:
    """Simulated hosts that share a database and a `file://` storage, but no data directory."""

    root: Path
    variables: dict
    stack: ExitStack

    def build_settings(self, name, *, storage=True):
        url = (self.root / "storage").as_uri() if storage else None
        variables = self.variables | {"REID_DATA_DIR": self.root / name}
        return build_settings(variables, storage_url=url, precision="float32")

    def open_machine(self, name, *, storage=True):
        return self.stack.enter_context(open_context(self.build_settings(name, storage=storage)))

    def list_stored_files(self, prefix=""):
        return [path for path in (self.root / "storage" / prefix).rglob("*") if path.is_file()]

    @contextmanager
    def simulate_outage(self):
        (storage := self.root / "storage").mkdir(exist_ok=True)
        moved_directory = storage.rename(self.root / uuid.uuid4().hex)
        storage.symlink_to(storage)  # Every path through it now fails.
        yield
        # Restore atomically, or a concurrent retry would recreate the directory.
        (link := self.root / "link").symlink_to(moved_directory)
        link.replace(storage)


@pytest.fixture
def machines(store, tmp_path):
    with ExitStack() as stack:
        variables = {"REID_DATABASE_URL": f"sqlite:///{tmp_path}/reid.db"} | store
        yield Machines(tmp_path, variables, stack)


@pytest.fixture
def gateway(machines):
    return machines.open_machine("gateway")


@pytest.fixture
def job(gateway):
    row = {"kind": "train", "queue": "cpu", "settings": {}, "status": "queued", "gallery_id": 1}
    with gateway.database.write() as connection:
        insert = jobs.insert().values(**row, created_at=datetime.now(UTC))
        return connection.scalar(insert.returning(jobs.c.id))


@pytest.fixture
def start_attempt(machines, gateway, job):
    """A function that starts an attempt on a machine, revoking the previous attempt's lease."""

    def create_attempt(name, **options):
        with gateway.database.write() as connection:
            release_jobs(connection, jobs.c.status == "running", None)
            lease = claim_job(connection, job, 60)
        settings = machines.build_settings(name, **options)
        context_manager = open_context(settings, LeasedDatabase(settings, lease))
        return Attempt(machines.stack.enter_context(context_manager), job)

    return create_attempt
