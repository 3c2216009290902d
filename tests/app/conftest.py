"""The whole application in the test's own process, with no socket and no job worker."""

import pytest
from fastapi.testclient import TestClient

from app.api.application import create_app
from app.services.context import open_context
from app.services.startup import prepare_service
from tests.support.application import open_application
from tests.support.stores import build_settings, create_store


@pytest.fixture
def setting_overrides():
    """Parametrize or override this to change the settings of `context`."""
    return {}


@pytest.fixture
def context(store, setting_overrides):
    with open_context(build_settings(store, model="gog", **setting_overrides)) as context:
        prepare_service(context)
        yield context


@pytest.fixture
def client(context):
    """A client of an application on an empty store, with its middleware and lifespan running."""
    with TestClient(create_app(context), base_url="http://localhost") as client:
        yield client


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def application(request, tmp_path_factory):
    """The context and the client of an application that the tests of a module share."""
    with (
        create_store(request.param, tmp_path_factory.mktemp(request.param)) as store,
        open_application(store) as application,
    ):
        yield application
