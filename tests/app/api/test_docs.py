"""Tests /docs and the OpenAPI document."""

import json
import re

import pytest

from tests.support.api_calls import (
    assert_status,
    draw_person_jpeg,
    post_files,
    sqlite_only,
    upload_images,
)
from tests.support.service import run_service
from tests.support.synthetic_cameras import populate_gallery


@pytest.fixture
def openapi_document(service):
    return assert_status(service.client.get("/openapi.json"))


def resolve_reference(openapi_document, reference):
    return openapi_document["components"]["schemas"][
        reference.removeprefix("#/components/schemas/")
    ]


def get_example_body(openapi_document, route):
    """Return the example request body that /docs shows for `route`."""
    method, path = route.split()
    [content] = openapi_document["paths"][path][method.lower()]["requestBody"]["content"].values()
    schema = content["schema"]
    schema = resolve_reference(openapi_document, schema["$ref"]) if "$ref" in schema else schema
    if "examples" in schema:
        return schema["examples"][0]
    fields = {name: field for name, field in schema["properties"].items() if name != "files"}
    return {
        name: field["examples"][0] if "examples" in field else field["example"]
        for name, field in fields.items()
    }


def test_page_loads_no_external_resources(service):
    page = service.client.get("/docs").text
    assert "//" not in page
    assert '"validatorUrl": null' in page
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(links) >= 2
    assert {service.client.get(link).status_code for link in links} == {200}


def test_every_reference_resolves(openapi_document):
    references = set(re.findall(r'"\$ref": "([^"]+)"', json.dumps(openapi_document)))
    assert references
    assert all(
        resolve_reference(openapi_document, reference) is not None for reference in references
    )


@sqlite_only
def test_example_requests_succeed(store, openapi_document):
    with run_service(**store) as service:
        api = service.client

        def send_example(route, name=""):
            method, path = re.sub(r"\{\w+\}", str(name), route).split()
            return api.request(method, path, json=get_example_body(openapi_document, route))

        for path in ("/gallery", "/probes", "/match", "/embed"):
            post_files(
                api, path, draw_person_jpeg(), **get_example_body(openapi_document, f"POST {path}")
            ).raise_for_status()
        [image_id] = upload_images(api, draw_person_jpeg(1), camera="lobby")
        assert_status(send_example("PATCH /gallery/{id}", image_id))
        assert_status(send_example("POST /cameras/merge"))
        assert_status(send_example("PATCH /cameras/{name}", "entrance"))
        assert_status(send_example("POST /galleries"), 201)
        assert_status(send_example("POST /galleries/merge"))
        assert_status(
            send_example(
                "PATCH /galleries/{name}",
                assert_status(send_example("POST /galleries"), 201)["name"],
            )
        )


@pytest.mark.parametrize("path", ["/train", "/evaluate"])
def test_job_examples_are_accepted(api, openapi_document, path):
    populate_gallery(api, range(4))
    [content] = openapi_document["paths"][path]["post"]["requestBody"]["content"].values()
    assert content["examples"]
    for example in content["examples"].values():
        job = assert_status(api.post(path, json=example["value"]), 202)
        assert_status(api.post(f"/jobs/{job['id']}/cancel"))
