import os
from contextlib import ExitStack

import pytest

from tests.support.deployment import JobDeployment, WorkerProcess
from tests.support.service import run_service
from tests.support.stores import create_store, open_database


@pytest.fixture(scope="session")
def broker():
    return os.environ["REID_TEST_BROKER_URL"]


@pytest.fixture(scope="module", params=["local", "celery"])
def deployment(request, tmp_path_factory):
    """The local worker on SQLite, or `reid worker` on Redis and PostgreSQL."""
    uses_celery, variables = request.param == "celery", {"REID_JOB_LEASE_SECONDS": 3}
    if uses_celery:
        variables["REID_BROKER_URL"] = request.getfixturevalue("broker")
    with ExitStack() as stack:
        store = create_store(
            "postgresql" if uses_celery else "sqlite", tmp_path_factory.mktemp("deployment")
        )
        variables |= stack.enter_context(store)
        worker = stack.enter_context(WorkerProcess(variables)) if uses_celery else None
        service = stack.enter_context(run_service(**variables))
        yield JobDeployment(service, stack.enter_context(open_database(variables)), worker)
