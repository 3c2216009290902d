"""Calibration counts distinct identities, so near-duplicate images do not change decisions."""

import itertools

import numpy as np
import pytest

from tests.support.api_calls import assert_status, sqlite_only

DIMENSION = 64
IDENTITY_CENTROIDS = np.random.default_rng(0).normal(size=(1000, DIMENSION))


def generate_vectors(identities, noise=0.4, seed=0):
    rng = np.random.default_rng([1, seed])
    return IDENTITY_CENTROIDS[identities] + noise * rng.normal(size=(len(identities), DIMENSION))


class VectorGallery:
    """A gallery of precomputed vectors. Each label is one value, or a sequence of one per row."""

    def __init__(self, api):
        self.api, self.external_ids = api, itertools.count()
        self.model = name = f"vectors-{api.params['gallery']}"
        self.params = {"gallery": name}
        assert_status(api.post("/models", json={"name": name, "dimension": DIMENSION}), 201)
        assert_status(api.post("/galleries", json={"name": name, "model": name}), 201)

    def add_vectors(self, vectors, camera="door", **labels):
        items = [
            {"vector": vector, "external_id": str(next(self.external_ids))}
            for vector in vectors.tolist()
        ]
        for name, values in {"camera": camera, **labels}.items():
            for item, value in zip(items, np.broadcast_to(values, len(items)), strict=True):
                item[name] = str(value)
        body = {"model": self.model, "items": items}
        response_body = assert_status(self.api.post("/vectors", json=body, params=self.params), 201)
        return [item["id"] for item in response_body["items"]]

    def get_calibration(self):
        return assert_status(self.api.get("/calibration", params=self.params))

    def match_vectors(self, vectors, **options):
        self.get_calibration()  # Includes the latest writes.
        queries = [{"vector": vector, "camera": "door"} for vector in vectors.tolist()]
        body = {"model": self.model, "queries": queries}
        return assert_status(
            self.api.post("/match/batch", json=body, params=self.params | options)
        )["items"]

    def decide_on_all_routes(self, image_ids, **options):
        """Return the responses of /match, /match/batch and /verify."""
        params = self.params | options
        return [
            assert_status(self.api.get("/match", params=params | {"image": image_ids[0]})),
            *self.match_vectors(generate_vectors([999]), **options),
            assert_status(self.api.post("/verify", params=params | {"image": image_ids[:2]})),
        ]


@pytest.fixture
def gallery(api):
    return VectorGallery(api)


@pytest.mark.parametrize("person_count", [2, 9])
@pytest.mark.parametrize("labels", ["none", "long tracks", "short tracks", "identities"])
def test_many_frames_of_few_identities_need_known_impostors(gallery, person_count, labels):
    identities = np.repeat(np.arange(person_count), 60)
    fields = {
        "none": {},
        "long tracks": {"track": identities},
        "short tracks": {"track": np.arange(len(identities)) // 2},
        "identities": {"identity": identities, "camera": ["door", "hall"] * (len(identities) // 2)},
    }
    image_ids = gallery.add_vectors(generate_vectors(identities), **fields[labels])
    for response in gallery.decide_on_all_routes(image_ids):
        if (labels, person_count) == ("identities", 9):  # Labels give 36 pairs of impostors.
            assert response["basis"] == "labels"
            continue
        assert (response["decision"], response["threshold"]) == ("uncalibrated", None)
        assert "20 different people" in response["reason"]


def test_rate_that_requires_more_identities_is_uncalibrated(gallery):
    identities = np.repeat(np.arange(25), 8)
    image_ids = gallery.add_vectors(generate_vectors(identities), identity=identities)
    assert gallery.get_calibration()["min_false_match_rate"] == 0.0034  # 1 / 300 pairs.
    for response in gallery.decide_on_all_routes(image_ids, false_match_rate=0.0034):
        assert response["basis"] == "labels"
    for response in gallery.decide_on_all_routes(image_ids, false_match_rate=0.001):
        assert response["decision"] == "uncalibrated"
        assert response["reason"].endswith("below 0.0034")

    gallery.add_vectors(generate_vectors(np.arange(25, 400)))
    for rate, basis in ((0.01, "labels"), (0.001, "estimate")):
        [response] = gallery.match_vectors(generate_vectors([999]), false_match_rate=rate)
        assert response["basis"] == basis


REDUNDANT_IMAGES = {
    "exact copies": (generate_vectors([900] * 150, noise=0), {}),
    "noisy copies": (generate_vectors([900] * 150, noise=0.15), {}),
    "copies with many tracks": (generate_vectors([900] * 150, 0.1), {"track": np.arange(150)}),
    "one long track": (generate_vectors([900] * 1500, noise=0.7), {"track": "7"}),
    "frozen cameras": (
        generate_vectors(np.repeat(np.arange(900, 905), 150), noise=0.1),
        {"camera": np.repeat(np.arange(5), 150)},
    ),
}


def assert_same_decisions(baseline_results, updated_results):
    assert updated_results[0]["basis"] == baseline_results[0]["basis"]
    assert updated_results[0]["threshold"] == pytest.approx(
        baseline_results[0]["threshold"], abs=0.02
    )
    assert [result["decision"] for result in updated_results] == ["match"] * 20 + ["unknown"] * 5


def populate_gallery(gallery, *, labelled=False):
    """Store 150 people, and return queries for 20 of them and for 5 impostors."""
    identities = np.repeat(np.arange(150), 2)
    gallery.add_vectors(
        generate_vectors(identities), **({"identity": identities} if labelled else {})
    )
    return generate_vectors([*range(20), *range(800, 805)], noise=0.2, seed=1)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("scenario", REDUNDANT_IMAGES)
def test_near_duplicates_do_not_change_decisions_for_other_identities(gallery, scenario, labelled):
    queries = populate_gallery(gallery, labelled=labelled)
    baseline_results = gallery.match_vectors(queries)
    vectors, labels = REDUNDANT_IMAGES[scenario]
    gallery.add_vectors(vectors, **labels)
    assert_same_decisions(baseline_results, gallery.match_vectors(queries))


def test_duplicates_that_fill_the_sample_do_not_change_decisions(gallery):
    queries = populate_gallery(gallery)
    baseline_results = gallery.match_vectors(queries)
    gallery.add_vectors(generate_vectors([900] * 7000, noise=0.1))
    assert gallery.get_calibration()["images"] == 300 + 3  # Requires a second page.
    assert_same_decisions(baseline_results, gallery.match_vectors(queries))


@sqlite_only
def test_a_filter_that_excludes_duplicates_does_not_lower_the_threshold(gallery):
    queries = populate_gallery(gallery, labelled=True)
    baseline_results = gallery.match_vectors(queries, identity=[*map(str, range(100))])
    gallery.add_vectors(generate_vectors([900] * 1500, noise=0))
    updated_results = gallery.match_vectors(queries, identity=[*map(str, range(100))])
    assert updated_results[0]["threshold"] == pytest.approx(
        baseline_results[0]["threshold"], abs=1e-3
    )
