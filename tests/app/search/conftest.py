import pytest

from app.search.sync.synchronizer import IndexSynchronizer
from tests.app.search.galleries import (
    SMALL_DIMENSION,
    SMALL_THRESHOLD,
    GalleryFixture,
    generate_vectors,
)
from tests.support.stores import open_database


@pytest.fixture
def gallery_fixture(store):
    with open_database(store) as database:
        gallery_fixture = GalleryFixture(database, SMALL_DIMENSION)
        gallery_fixture.add_vectors(
            generate_vectors(0, 300),
            identity="Ada Byron",
            camera="North gate",
            external_id="ext-17",
        )
        yield gallery_fixture


@pytest.fixture
def create_synchronizer(gallery_fixture, tmp_path):
    """Return a factory of synchronizers, each of which simulates a new gateway process."""
    return lambda: IndexSynchronizer(gallery_fixture.database, tmp_path / "data", SMALL_THRESHOLD)


@pytest.fixture
def index_directory(tmp_path):
    return tmp_path / "data" / "indexes"
