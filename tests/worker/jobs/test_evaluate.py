"""Tests POST /evaluate against metrics computed from the served vectors."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.support.api_calls import (
    assert_problem,
    draw_person_jpeg,
    embed_files,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import wait_for_success
from tests.support.synthetic_cameras import populate_gallery

# (label, drawn person, camera). Some labels are wrong, so that some queries must miss.
GALLERY = [(p, p if (p + c) % 4 else p + 1, c) for p in range(8) for c in range(3)] + [(9, 9, 0)]
PROBES = [(0, 0, 0), (1, 2, 1), (20, 20, 1)]


def run_evaluation(client, **body):
    return wait_for_success(client, client.post("/evaluate", json=body))["result"]


def upload_samples(client, samples, path, shot):
    files = [
        draw_person_jpeg(person, camera, shot + index)
        for index, (_, person, camera) in enumerate(samples)
    ]
    identities, _, cameras = np.array(samples).T
    upload_images(
        client,
        *files,
        path=path,
        identity=list(map(str, identities)),
        camera=list(map(str, cameras)),
    )
    return list(zip(identities, cameras, np.array(embed_files(client, *files)), strict=True))


def compute_reference_metrics(queries, gallery):
    """Return rank-1, rank-5, mAP and mINP in percent."""
    metrics = []
    for person, camera, vector in queries:
        candidates = [candidate for candidate in gallery if candidate[:2] != (person, camera)]
        candidates.sort(key=lambda candidate: -candidate[2] @ vector)
        is_match = np.array([candidate[0] == person for candidate in candidates])
        if is_match.any():
            precision = average_precision_score(is_match, -np.arange(len(is_match)))
            inverse_penalty = is_match.sum() / (np.flatnonzero(is_match)[-1] + 1)
            metrics.append([is_match[0], is_match[:5].any(), precision, inverse_penalty])
    return 100 * np.mean(metrics, axis=0)


def test_metrics_match_those_of_the_served_vectors(api):
    gallery, probes = (
        upload_samples(api, GALLERY, "/gallery", 0),
        upload_samples(api, PROBES, "/probes", 50),
    )
    upload_images(api, draw_person_jpeg(0, 1, 99), camera="1")
    for body, queries, skipped_count in [
        ({}, gallery + probes, 2),
        ({"queries": "probes"}, probes, 1),
    ]:
        result = run_evaluation(api, **body)
        metrics = [result["rank1"], result["cmc"][4], result["map"], result["minp"]]
        assert metrics == pytest.approx(compute_reference_metrics(queries, gallery))
        assert 0 < result["map"] < 100
        assert (result["queries"], result["skipped"]) == (len(queries), skipped_count)
        assert (result["searched"], result["identities"], result["cross_camera"]) == (25, 9, True)


@sqlite_only
def test_held_out_identities_are_evaluated_by_default(service, trained_gallery):
    with service.connect(trained_gallery.gallery) as api:
        trained_result, baseline_result = run_evaluation(api), run_evaluation(api, model="gog")
        full_result = run_evaluation(api, identities="all", max_queries=40)
    assert (
        trained_result["model"],
        trained_result["identities"],
        baseline_result["identities"],
    ) == (
        trained_gallery.model,
        20,
        20,
    )
    map_change = trained_gallery.result["comparison"]["map"]
    assert (baseline_result["map"], trained_result["map"]) == pytest.approx(
        (map_change["before"], map_change["after"]), abs=0.5
    )
    assert (full_result["identities"], full_result["queries"]) == (50, 40)
    assert (trained_result["trained_identities"], trained_result["warnings"]) == (0, [])
    assert full_result["trained_identities"] == 30
    assert "was trained on 30 of these 50 identities" in full_result["warnings"][0]


@sqlite_only
def test_a_gallery_without_true_matches_is_rejected_on_submission(api):
    assert "none among the 0 labelled" in assert_problem(api.post("/evaluate"), 422)
    populate_gallery(api, range(3), labelled=False)
    upload_images(
        api, draw_person_jpeg(0), draw_person_jpeg(0, 0, 1), identity="ada", camera="door"
    )
    assert "two cameras" in assert_problem(api.post("/evaluate"), 422)
    assert "no model named" in assert_problem(api.post("/evaluate", json={"model": "none"}), 404)
    assert run_evaluation(api, cross_camera=False)["rank1"] == 100
