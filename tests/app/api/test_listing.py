"""Pagination with any selector equals filtering the complete list."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api_calls import assert_status, get_ids, list_all_items
from tests.support.vectors import create_external_gallery, generate_vectors, post_vectors_file

NAMES = ["a", "B", "é", "d"]
TIMES = [(datetime(2030, 1, 1, tzinfo=UTC) + timedelta(day)).isoformat() for day in range(6)]
name_lists = st.lists(st.sampled_from(NAMES), max_size=2)
selectors = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(("identity", "camera", "track"), name_lists),
        "since": st.sampled_from(TIMES[:4]),
        "until": st.sampled_from(TIMES[3:]),
    },
)


def matches_selector(labels, selector):
    label_names = (name for name in ("identity", "camera", "track") if selector.get(name))
    time, time_bounds = labels["captured_at"], selector.keys() & {"since", "until"}
    in_time_range = not time_bounds or (
        time and selector.get("since", "") <= time <= selector.get("until", "9")
    )
    return in_time_range and all(labels[name] in selector[name] for name in label_names)


def propagate_track_identities(records):
    """Return `records`, with the identity of each single-identity track copied to its images."""
    identities = defaultdict(set)
    for record in records:
        identities[record["track_id"]] |= {record["identity"]} - {None}
    return [
        record | {"identity": min(names)}
        if len(names := identities[record["track_id"]]) == 1
        else record
        for record in records
    ]


def test_paginated_results_match_the_selector(service):
    rng = np.random.default_rng(0)
    labels = [
        {name: rng.choice([*NAMES, None]) for name in ("identity", "camera", "track")}
        | {"captured_at": rng.choice([*TIMES, None])}
        for _ in range(40)
    ]
    with create_external_gallery(service) as api:
        image_ids = get_ids(
            assert_status(post_vectors_file(api, generate_vectors(40), labels), 201)["items"]
        )
        probes = [{"identity": name, "camera": name} for name in ("a", "c")]
        assert_status(post_vectors_file(api, generate_vectors(2), probes, role="probe"), 201)

        @settings(max_examples=30)
        @given(selectors, st.sampled_from(["oldest", "newest"]))
        def check_selector(selector, order):
            expected_ids = [
                image_id
                for image_id, record in zip(image_ids, labels, strict=True)
                if matches_selector(record, selector)
            ]
            actual_ids = get_ids(list_all_items(api, **selector, order=order, limit=7))
            assert actual_ids == sorted(expected_ids, reverse=order == "newest")

        check_selector()
        records = propagate_track_identities(list_all_items(api))
        for path, label in (("/identities", "identity"), ("/cameras", "camera")):
            counts = [
                (record["name"], record["images"], record["probes"])
                for record in list_all_items(api, path, limit=2)
            ]
            assert sorted(counts) == [
                (name, sum(record[label] == name for record in records), name in "ac")
                for name in sorted([*NAMES, "c"])
            ]
