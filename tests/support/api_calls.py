"""Synthetic image files and common API calls for tests."""

import functools
import io

import pytest
from PIL import Image

from models.figures import draw_figure

sqlite_only = pytest.mark.parametrize("database", ["sqlite"])


def encode_test_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def draw_person_image(person=0, camera=0, shot=0):
    return Image.fromarray(draw_figure(person, camera, shot))


@functools.cache
def draw_person_jpeg(person=0, camera=0, shot=0):
    return encode_test_image(draw_person_image(person, camera, shot), "JPEG", quality=92)


def post_files(client, path, *files, params=None, **fields):
    """Post `files`, each bytes or (name, bytes). A list in `fields` has one value per file."""
    named_files = [
        (f"{index}.jpg", file) if isinstance(file, bytes) else file
        for index, file in enumerate(files)
    ]
    return client.post(
        path, files=[("files", file) for file in named_files], data=fields, params=params
    )


def assert_status(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def assert_problem(response, status):
    """Assert that `response` is a problem document with `status`, and return its `detail`."""
    document = assert_status(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert document["status"] == status
    assert document["type"] == "about:blank"
    assert document["title"]
    return document["detail"]


def upload_images(client, *files, path="/gallery", **fields):
    return get_ids(assert_status(post_files(client, path, *files, **fields), 201)["items"])


def get_ids(items):
    return [item["id"] for item in items]


def iterate_pages(client, path, **query):
    page = assert_status(client.get(path, params=query))
    yield page["items"]
    while page["next"] is not None:
        page = assert_status(client.get(path, params=query | {"cursor": page["next"]}))
        yield page["items"]


def list_all_items(client, path="/gallery", **query):
    return [item for page in iterate_pages(client, path, **query) for item in page]


def get_match_response(client, **query):
    return assert_status(client.get("/match", params=query))


def search_by_file(client, file=None, **query):
    """Return the matches of `file`, by default an image of person 0."""
    return assert_status(post_files(client, "/match", file or draw_person_jpeg(), params=query))[
        "matches"
    ]


def embed_files(client, *files, **fields):
    return [
        item["vector"]
        for item in assert_status(post_files(client, "/embed", *files, **fields))["items"]
    ]
