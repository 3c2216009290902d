"""Fixtures for every test directory.

A test that uses `store`, `service` or `api` runs on SQLite, and on PostgreSQL too if
REID_TEST_DATABASE_URL names a server on which it may create databases. Where the database does not
matter, mark it `pytest.mark.parametrize("database", ["sqlite"])`.

`make test` with no server named and `make test-extended` together run every test exactly once.
"""

import functools
import os
import signal
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from hypothesis import HealthCheck, settings

from tests.support.service import run_service
from tests.support.stores import create_store
from tests.support.synthetic_cameras import train_on_fifty_identities

# The environment variable that names the server for each marker.
SERVER_VARIABLES = {
    "needs_postgresql": "REID_TEST_DATABASE_URL",
    "needs_redis": "REID_TEST_BROKER_URL",
}

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")

# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure():
    """Assign each xdist process its own Redis database, so that workers share no queues."""
    url, worker_id = os.environ.get("REID_TEST_BROKER_URL"), os.environ.get("PYTEST_XDIST_WORKER")
    if url and worker_id:
        url_parts = urlsplit(url)
        database_index = int(url_parts.path.strip("/") or 0) + int(worker_id.removeprefix("gw"))
        os.environ["REID_TEST_BROKER_URL"] = url_parts._replace(path=f"/{database_index}").geturl()


def pytest_itemcollected(item):
    """Derive markers from parameters, which a test has even if it overrides the fixture."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    uses_celery = parameters.get("deployment") == "celery" or "broker" in item.fixturenames
    if uses_celery:
        item.add_marker("needs_redis")
    if uses_celery or "postgresql" in (parameters.get("database"), parameters.get("application")):
        item.add_marker("needs_postgresql")
    for marker in list(item.iter_markers("slow_with")):
        if all(parameters[name] == value for name, value in marker.kwargs.items()):
            item.add_marker("slow")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker, variable in SERVER_VARIABLES.items():
        if item.get_closest_marker(marker) and not os.environ.get(variable):
            pytest.skip(f"{variable} is not set")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run the directories with long tests first, so that the processes finish together."""
    directories = (
        "worker",
        "models/training",
        "app/commands",
        "cluster",
        "deploy",
        "benchmarks",
        "app/console",
    )
    prefixes = tuple(f"tests/{directory}/" for directory in directories)
    items.sort(key=lambda item: not item.nodeid.startswith(prefixes))


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.param


@pytest.fixture
def store(database, tmp_path):
    """The REID_* variables of an empty store, for `run_service` or `run_reid`."""
    with create_store(database, tmp_path / "data") as variables:
        yield variables


@pytest.fixture(scope="session")
def _shared_services(tmp_path_factory):
    with ExitStack() as stack:

        @functools.cache
        def start_service(database):
            variables = stack.enter_context(
                create_store(database, tmp_path_factory.mktemp(database))
            )
            return stack.enter_context(run_service(**variables))

        yield start_service


@pytest.fixture
def service(database, _shared_services):
    """A service on `gog` that all tests share, so do not modify its default gallery."""
    return _shared_services(database)


@pytest.fixture
def api(service):
    """A client of the shared service whose calls go to a new gallery, `api.params["gallery"]`."""
    with service.create_gallery() as client:
        yield client


@pytest.fixture(scope="session")
def _shared_trainings(_shared_services):
    return functools.cache(lambda database: train_on_fifty_identities(_shared_services(database)))


@pytest.fixture
def trained_gallery(database, _shared_trainings):
    """A read-only gallery of the shared service after `POST /train`, with its `model`."""
    return _shared_trainings(database)
