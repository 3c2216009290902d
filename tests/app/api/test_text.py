"""User text is stored and returned unchanged, including special characters."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    post_files,
    search_by_file,
    upload_images,
)

SPECIAL_TEXTS = [
    "O'Brien\"; SELECT 1 --",
    "<script>alert(1)</script>",
    "../../a/b",
    "100%_ %s %(a)s :a {0} ?#&+",
    "back\\slash",
    "line\nbreak",
    " padded ",
    "null",
    "007",
    "merge",
    "张伟 مريم 🚶",
    "".join(chr(0x20000 + 83 * index) for index in range(500)),
]
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda child_strategy: (
        st.lists(child_strategy, max_size=3)
        | st.dictionaries(st.text(), child_strategy, max_size=3)
    ),
    max_leaves=6,
)


def quote_segment(text):
    return quote(text, safe="")


@pytest.mark.parametrize("text", SPECIAL_TEXTS, ids=lambda text: ascii(text)[:16])
def test_special_text_is_valid_as_a_gallery_name_and_every_label(service, text):
    assert_status(service.client.post("/galleries", json={"name": text}), 201)
    labels = dict.fromkeys(("identity", "camera", "track"), text)
    with service.connect(text) as api:
        [image_id] = upload_images(api, draw_person_jpeg(), **labels, external_id=text)
        upload_images(api, draw_person_jpeg(1), identity="other", camera="other")
        for [item] in (list_all_items(api, **labels), search_by_file(api, **labels)):
            assert item.items() >= (labels | {"id": image_id, "external_id": text}).items()
        assert assert_status(api.get(f"/cameras/{quote_segment(text)}"))["name"] == text
    assert assert_status(service.client.get(f"/galleries/{quote_segment(text)}"))["images"] == 2
    assert_status(service.client.delete(f"/galleries/{quote_segment(text)}"), 204)


def test_trailing_newline_makes_a_distinct_name(api):
    gate_id, _ = upload_images(
        api, draw_person_jpeg(0), draw_person_jpeg(1), camera=["gate", "gate\n"]
    )
    assert_status(api.delete("/cameras/gate%0A"), 204)
    assert get_ids(list_all_items(api)) == [gate_id]


@settings(max_examples=25)
@given(text=texts, metadata=st.dictionaries(st.text(), json_values, max_size=3))
def test_any_text_and_metadata_round_trip(api, text, metadata):
    [image_id] = upload_images(
        api, draw_person_jpeg(), identity=text, metadata=json.dumps(metadata)
    )
    [item] = list_all_items(api, identity=text)
    patched_item = assert_status(
        api.patch(f"/gallery/{image_id}", json={"camera": text, "metadata": metadata})
    )
    assert_status(api.delete(f"/gallery/{image_id}"), 204)
    assert (item["identity"], item["metadata"]) == (text, metadata)
    assert patched_item == item | {"camera": text}


@pytest.mark.parametrize("name", ["张伟.jpg", "Åsa à.jpg", "مريم", "../../x.jpg", 'a "b";c.jpg'])
def test_filename_is_stored_as_plain_text(api, name):
    upload_images(api, (name, draw_person_jpeg()))
    assert list_all_items(api)[0]["filename"] == name


@pytest.mark.parametrize(
    ("disposition", "name"),
    [
        (b"name=files", ""),
        (b'name="files"; filename="caf\xe9.jpg"', "caf\ufffd.jpg"),
        (b"name=files; filename=a.jpg; filename*=utf-8''%E5%BC%A0.jpg", "a.jpg"),
    ],
)
def test_file_is_stored_with_any_content_disposition(api, disposition, name):
    part_headers = b"--x\r\nContent-Disposition: form-data; " + disposition + b"\r\n\r\n"
    headers = {"content-type": 'multipart/form-data; boundary="x"'}
    response = api.post(
        "/gallery", content=part_headers + draw_person_jpeg() + b"\r\n--x--\r\n", headers=headers
    )
    assert assert_status(response, 201)["items"][0]["filename"] == name


@pytest.mark.parametrize("depth", [20, 90, 150, 199, 250, 300, 3000])
def test_nested_metadata_is_stored_or_rejected_and_never_breaks_listing(api, depth):
    [image_id] = upload_images(api, draw_person_jpeg())
    nested_metadata = '{"a":' + "[" * depth + "]" * depth + "}"
    headers = {"content-type": "application/json"}
    patch_response = api.patch(
        f"/gallery/{image_id}", content=f'{{"metadata":{nested_metadata}}}', headers=headers
    )
    upload_response = post_files(api, "/gallery", draw_person_jpeg(1), metadata=nested_metadata)
    assert max(patch_response.status_code, upload_response.status_code) < (
        500 if depth > 20 else 300
    )
    assert len(list_all_items(api)) == 1 + upload_response.is_success


@pytest.mark.parametrize("escape", ["\\u0000", "\\ud800"])
def test_nul_and_lone_surrogates_are_rejected(service, escape):
    headers = {"content-type": "application/json"}
    response = service.client.post("/galleries", content=f'{{"name":"a{escape}"}}', headers=headers)
    assert assert_problem(response, 422).startswith("name: ")
    assert_problem(service.client.get("/galleries/a%00"), 422)
