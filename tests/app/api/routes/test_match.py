"""Tests the /match and /embed routes."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_image,
    draw_person_jpeg,
    embed_files,
    encode_test_image,
    get_ids,
    get_match_response,
    list_all_items,
    post_files,
    search_by_file,
    upload_images,
)
from tests.support.selectors import NAMES, TIMES, matches_selector, selectors

FLOAT16_TOLERANCE = 3e-4


def add_identities(api, identity_count=8):
    samples = [(person, camera) for person in range(identity_count) for camera in (1, 2, 3)]
    return upload_images(
        api,
        *(draw_person_jpeg(*sample) for sample in samples),
        identity=[f"p{person}" for person, _ in samples],
        camera=[f"c{camera}" for _, camera in samples],
    )


@pytest.mark.parametrize("rerank", ["none", "manifold", "k-reciprocal"])
def test_probe_matches_its_identity_in_other_cameras(api, rerank):
    add_identities(api)
    [probe_id] = upload_images(api, draw_person_jpeg(3), path="/probes")
    result = get_match_response(api, probe=probe_id, rerank=rerank)
    matches, scores = result["matches"], [match["score"] for match in result["matches"]]
    assert (result["model"], result["searched"], result["warnings"]) == ("gog", 24, [])
    assert [match["identity"] for match in matches[:3]] == ["p3"] * 3
    assert [match["rank"] for match in matches] == list(range(1, 11))
    assert scores == sorted(scores, reverse=True)
    assert (scores[0] > get_match_response(api, probe=probe_id)["matches"][0]["score"]) == (
        rerank != "none"
    )


def test_uploaded_probe_matches_like_a_stored_probe_and_is_not_stored(api):
    add_identities(api, 3)
    frame = Image.new("RGB", (300, 200), "grey")
    frame.paste(draw_person_image(1), (100, 50))
    [probe_id] = upload_images(api, encode_test_image(draw_person_image(1)), path="/probes")
    response = post_files(
        api, "/match", encode_test_image(frame), box="100,50,64,128", camera="c1", params={"k": 9}
    )
    result, stored_probe_result = (
        assert_status(response),
        get_match_response(api, probe=probe_id, k=9),
    )
    assert (result["searched"], result["warnings"]) == (9, [])
    assert result["matches"] == [
        pytest.approx(match, abs=1e-5) for match in stored_probe_result["matches"]
    ]
    assert (len(list_all_items(api)), get_ids(list_all_items(api, "/probes"))) == (9, [probe_id])


def test_list_and_search_selectors_match_brute_force(api):
    rng, files = random.Random(0), [draw_person_jpeg(person) for person in range(40)]
    options = dict.fromkeys(("identity", "camera", "track"), NAMES) | {"captured_at": TIMES}
    rows = [
        {name: rng.choice([None, *choices]) for name, choices in options.items()} for _ in files
    ]
    fields = {name: [str(row[name] or "") for row in rows] for name in options}
    rows_by_id = dict(zip(upload_images(api, *files, **fields), rows, strict=True))
    [probe_id] = upload_images(api, draw_person_jpeg(0, 1), path="/probes")
    cosines = dict(
        zip(
            rows_by_id,
            np.dot(embed_files(api, *files), embed_files(api, draw_person_jpeg(0, 1))[0]),
            strict=True,
        )
    )

    @given(selectors(), st.integers(1, 45))
    def check_selector(selector, k):
        expected_ids = [
            image_id for image_id, row in rows_by_id.items() if matches_selector(row, selector)
        ]
        query = {
            name: value if isinstance(value, list) else value.isoformat()
            for name, value in selector.items()
        }
        assert get_ids(list_all_items(api, **query)) == expected_ids
        result = get_match_response(api, probe=probe_id, k=k, per_track=40, **query)
        expected_scores = pytest.approx(
            sorted(map(cosines.get, expected_ids))[::-1][:k], abs=FLOAT16_TOLERANCE
        )
        assert result["searched"] == len(expected_ids)
        assert set(get_ids(result["matches"])) <= set(expected_ids)
        assert [match["score"] for match in result["matches"]] == expected_scores
        assert [cosines[image_id] for image_id in get_ids(result["matches"])] == expected_scores

    check_selector()


def test_gallery_image_used_as_a_probe_is_excluded_from_results(api):
    image_ids = add_identities(api, 3)
    result = get_match_response(api, image=image_ids[0])
    assert result["searched"] == 8
    assert set(get_ids(result["matches"][:2])) == set(image_ids[1:3])
    assert image_ids[0] not in get_ids(result["matches"])


def test_several_probes_search_as_their_mean(api):
    upload_images(api, draw_person_jpeg(0, 3))
    gallery_vector, *probe_vectors = np.array(
        embed_files(api, draw_person_jpeg(0, 3), draw_person_jpeg(0, 0), draw_person_jpeg(0, 1))
    )
    expected_score = pytest.approx(
        gallery_vector @ sum(probe_vectors) / np.linalg.norm(sum(probe_vectors)),
        abs=FLOAT16_TOLERANCE,
    )
    probe_ids = upload_images(api, draw_person_jpeg(0, 0), draw_person_jpeg(0, 1), path="/probes")
    assert get_match_response(api, probe=probe_ids)["matches"][0]["score"] == expected_score
    assert (
        get_match_response(api, probe=[*probe_ids, probe_ids[0]])["matches"][0]["score"]
        == expected_score
    )
    assert (
        assert_status(post_files(api, "/match", draw_person_jpeg(0, 0), draw_person_jpeg(0, 1)))[
            "matches"
        ][0]["score"]
        == expected_score
    )
    [image_id] = upload_images(api, draw_person_jpeg(0, 1))
    assert [
        match["score"]
        for match in get_match_response(api, probe=probe_ids[0], image=image_id)["matches"]
    ] == [expected_score]


def test_a_probe_of_one_gallery_searches_another(service, api):
    image_ids = upload_images(api, draw_person_jpeg(0, 1))
    with service.create_gallery() as other_client:
        [probe_id] = upload_images(other_client, draw_person_jpeg(), path="/probes")
    assert get_ids(get_match_response(api, probe=probe_id)["matches"]) == image_ids


def test_group_by_identity_returns_each_top_match_and_all_unlabelled_images(api):
    add_identities(api, 3)
    upload_images(api, draw_person_jpeg(7, 1), draw_person_jpeg(7, 2))
    top_id_by_identity = {}
    for item in search_by_file(api, k=20):
        top_id_by_identity.setdefault(item["identity"] or item["id"], item["id"])
    assert len(top_id_by_identity) == 5
    assert get_ids(search_by_file(api, group_by="identity")) == list(top_id_by_identity.values())


def test_a_track_is_unique_only_within_its_camera(api):
    files = [draw_person_jpeg(0, 1, shot) for shot in range(6)]
    upload_images(api, *files, camera=list("aabbbb"), track=["1", "1", "1", "1", "", ""])
    groups = sorted(
        (match["camera"], match["track"] or "") for match in search_by_file(api, group_by="track")
    )
    assert groups == [("a", "1"), ("b", ""), ("b", ""), ("b", "1")]


@pytest.mark.parametrize(
    ("options", "expected_frame_count"),
    [({"k": 6}, 3), ({"k": 5, "per_track": 1}, 1), ({"k": 6, "per_track": 9}, 6), ({"k": 10}, 6)],
)
def test_per_track_limit_is_exceeded_only_to_fill_k(api, options, expected_frame_count):
    upload_images(
        api, *(draw_person_jpeg(0, 0, shot) for shot in range(8)), camera="gate", track="1"
    )
    upload_images(api, *(draw_person_jpeg(person, 1) for person in range(1, 5)))
    matches = search_by_file(api, **options)
    assert (len(matches), sum(match["track"] == "1" for match in matches)) == (
        options["k"],
        expected_frame_count,
    )


@pytest.mark.parametrize("rerank", ["none", "manifold", "k-reciprocal"])
def test_search_succeeds_on_empty_and_single_image_galleries(api, rerank):
    assert search_by_file(api, rerank=rerank) == []
    image_ids = upload_images(api, draw_person_jpeg())
    assert get_ids(search_by_file(api, rerank=rerank)) == image_ids
    assert get_match_response(api, image=image_ids, rerank=rerank)["matches"] == []


@pytest.mark.parametrize(
    ("image", "expected_text"),
    [
        (Image.new("RGB", (64, 128), "black"), "all one colour"),
        (Image.new("RGB", (1, 1), "white"), "all one colour"),
        (draw_person_image().resize((320, 240)), "use box to crop one person"),
        (draw_person_image().resize((8, 16)), "too small"),
    ],
)
def test_implausible_probe_crop_gets_a_warning(api, image, expected_text):
    upload_images(api, draw_person_jpeg())
    [probe_id] = upload_images(api, encode_test_image(image), path="/probes")
    upload_result = assert_status(post_files(api, "/match", ("odd.png", encode_test_image(image))))
    for name, result in (
        ("odd.png", upload_result),
        (f"probe {probe_id}", get_match_response(api, probe=probe_id)),
    ):
        assert any(
            warning.startswith(name) and expected_text in warning for warning in result["warnings"]
        )
        assert -1 <= result["matches"][0]["score"] <= 1


def test_error_names_the_missing_probe(api):
    [image_id] = upload_images(api, draw_person_jpeg())
    assert "probe=ID" in assert_problem(api.get("/match"), 422)
    assert f"no probe {image_id}" in assert_problem(
        api.get("/match", params={"probe": image_id}), 404
    )
    assert "no image" in assert_problem(api.get("/match", params={"image": 2**63 - 1}), 404)


def test_one_invalid_file_fails_the_search(api):
    assert "bad.jpg" in assert_problem(
        post_files(api, "/match", draw_person_jpeg(), ("bad.jpg", b"?")), 422
    )
    assert "1.jpg: box" in assert_problem(
        post_files(api, "/match", draw_person_jpeg(), draw_person_jpeg(), box=["", "1"]), 422
    )


def test_embed_yields_compact_unit_vectors_and_stores_nothing(api):
    result = assert_status(
        post_files(api, "/embed", draw_person_jpeg(0), b"?", draw_person_jpeg(1), camera="gate"),
        207,
    )
    vectors = np.array([item["vector"] for item in result["items"]])
    assert result["model"] == "gog"
    assert [[item["index"] for item in result[key]] for key in ("items", "errors")] == [[0, 2], [1]]
    assert vectors.shape[1] <= 2048
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert vectors[1] == pytest.approx(embed_files(api, draw_person_jpeg(1))[0], abs=1e-5)
    assert list_all_items(api) == list_all_items(api, "/probes") == []
