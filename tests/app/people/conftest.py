import pytest

from tests.support.vector_gallery import VectorGallery


@pytest.fixture
def gallery(application):
    return VectorGallery(*application)
