"""The whole application in the caller's process, with no socket and no job worker."""

from contextlib import contextmanager

from fastapi.testclient import TestClient

from app.api.application import create_app
from app.services.context import open_context
from app.services.startup import prepare_service
from tests.support.stores import build_settings


@contextmanager
def open_application(store, **setting_overrides):
    """Yield the context and the client of an application on `store`."""
    with open_context(build_settings(store, model="gog", **setting_overrides)) as context:
        prepare_service(context)
        with TestClient(create_app(context), base_url="http://localhost") as client:
            yield context, client
