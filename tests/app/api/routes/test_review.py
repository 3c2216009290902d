"""Tests the review queue, review answers and identity suggestions."""

import numpy as np
import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    list_all_items,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import run_training, wait_for_success
from tests.support.synthetic_cameras import populate_gallery


def get_queued_pairs(api, **query):
    return [
        (item["first"], item["second"])
        for item in assert_status(api.get("/review", params=query))["items"]
    ]


def post_answer(api, first_image_id, second_image_id, answer):
    return api.post(
        "/review/answers",
        json={"first": first_image_id, "second": second_image_id, "answer": answer},
    )


def test_answers_are_stored_updated_deleted_and_erased(api, service):
    assert get_queued_pairs(api) == []
    door_image_id, hall_image_id = upload_images(
        api, draw_person_jpeg(0, 0), draw_person_jpeg(0, 1), camera=["door", "hall"]
    )
    assert [{item["id"] for item in pair} for pair in get_queued_pairs(api)] == [
        {door_image_id, hall_image_id}
    ]
    assert_status(post_answer(api, door_image_id, hall_image_id, "unsure"), 201)
    assert get_queued_pairs(api) == []
    updated_answer = assert_status(post_answer(api, hall_image_id, door_image_id, "same"), 201)
    assert list_all_items(api, "/review/answers") == [updated_answer]
    assert {item["identity"] for item in list_all_items(api)} == {None}

    with service.create_gallery() as other_client:
        assert list_all_items(other_client, "/review/answers") == []
        assert_problem(post_answer(other_client, door_image_id, hall_image_id, "same"), 404)
        assert_problem(other_client.delete(f"/review/answers/{updated_answer['id']}"), 404)
    assert_problem(post_answer(api, door_image_id, door_image_id, "same"), 422)
    assert_status(api.delete(f"/review/answers/{updated_answer['id']}"), 204)
    assert len(get_queued_pairs(api)) == 1
    assert_status(post_answer(api, door_image_id, hall_image_id, "different"), 201)
    assert_status(api.delete(f"/gallery/{hall_image_id}"), 204)
    assert list_all_items(api, "/review/answers") == []


@sqlite_only
def test_pairs_implied_by_labels_or_tracks_are_not_queued(api):
    upload_images(
        api,
        draw_person_jpeg(0, 0),
        draw_person_jpeg(1, 1),
        camera=["door", "hall"],
        identity=["a", "b"],
    )
    assert get_queued_pairs(api) == []
    frame_ids = upload_images(
        api, draw_person_jpeg(0, 1), draw_person_jpeg(0, 1, 1), camera="hall", track="7"
    )
    [pair] = get_queued_pairs(api)
    assert_status(post_answer(api, pair[0]["id"], pair[1]["id"], "different"), 201)
    assert {item["id"] for item in pair} & set(frame_ids)
    assert get_queued_pairs(api) == []


@sqlite_only
def test_auto_trains_on_answers_and_is_validated_on_held_out_answers(api):
    identities = {
        image_id: person
        for image_id, (person, _) in populate_gallery(api, range(45), labelled=False).items()
    }
    reviewed_pairs = set()
    for _ in range(3):
        for first_image, second_image in get_queued_pairs(api):
            pair = first_image["id"], second_image["id"]
            assert first_image["camera"] != second_image["camera"]
            assert frozenset(pair) not in reviewed_pairs
            reviewed_pairs.add(frozenset(pair))
            assert_status(
                post_answer(
                    api,
                    *pair,
                    "same" if identities[pair[0]] == identities[pair[1]] else "different",
                ),
                201,
            )
    for first_id, second_id, _ in np.reshape(list(identities), (-1, 3)).tolist():
        assert_status(post_answer(api, first_id, second_id, "same"), 201)

    same_answers = [
        item for item in list_all_items(api, "/review/answers") if item["answer"] == "same"
    ]
    trained_identities = {
        identities[item["first"]] for item in same_answers if not item["held_out"]
    }
    result = run_training(api, extractors=["gog"], activate="never")
    assert result["comparison"]["identities"] == 45 - len(trained_identities) >= 10
    assert result["training"]["report"]["paired_identities"] == len(trained_identities)


@pytest.mark.slow_with(database="sqlite")
def test_suggestions_become_labels_only_when_accepted(api):
    assert_problem(api.post("/suggestions"), 422)
    samples = [(person, 0, shot) for person in range(8) for shot in range(4)]
    image_ids = upload_images(
        api, *(draw_person_jpeg(*sample) for sample in samples), camera="door"
    )
    identities = dict(zip(image_ids, (sample[0] for sample in samples), strict=True))
    assert_status(api.patch(f"/gallery/{image_ids[0]}", json={"identity": "known"}))
    result = wait_for_success(api, api.post("/suggestions"))["result"]
    groups = list_all_items(api, "/suggestions", limit=3)
    assert result["suggestions"] == len(groups) >= 6
    assert all(len({identities[image_id] for image_id in group["images"]}) == 1 for group in groups)
    assert [identities[item["images"][0]] for item in groups if item["resembles"] == "known"] == [0]
    assert [item["id"] for item in list_all_items(api) if item["identity"]] == image_ids[:1]

    accepted_group, rejected_group, *_ = (item for item in groups if len(item["images"]) == 4)
    excluded_id, relabelled_id, *remaining_ids = accepted_group["images"]
    assert_status(api.patch(f"/gallery/{relabelled_id}", json={"identity": "another"}))
    body = {"identity": "=new", "without": [excluded_id]}
    assert (
        assert_status(api.post(f"/suggestions/{accepted_group['id']}/accept", json=body))["images"]
        == 2
    )
    assert sorted(item["id"] for item in search_by_file(api, identity="=new")) == remaining_ids
    assert_status(api.post(f"/suggestions/{rejected_group['id']}/reject"), 204)
    for resolved_group in (accepted_group, rejected_group):
        assert_problem(api.post(f"/suggestions/{resolved_group['id']}/accept", json=body), 404)
    assert len(list_all_items(api, "/suggestions")) == len(groups) - 2

    wait_for_success(api, api.post("/suggestions"))
    new_groups = [set(item["images"]) for item in list_all_items(api, "/suggestions")]
    assert len(new_groups) >= 4
    assert not any(group & set(rejected_group["images"]) for group in new_groups)
