from contextlib import ExitStack

import pytest

from app.importing.options import ImportOptions
from app.importing.sources import list_source
from app.settings import Settings


@pytest.fixture
def list_entries():
    with ExitStack() as stack:

        def list_source_entries(source, **options):
            settings = Settings(max_image_bytes=10_000)
            return list_source(source, ImportOptions(**options), settings, stack).entries

        yield list_source_entries
