"""Tests of the comparison review: GET /review?compare= and GET /models/{name}/comparison."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.database.galleries import lock_gallery
from app.database.review import comparisons
from app.queue.job_requests import ActivateRequest
from app.services.context import open_context
from app.services.jobs.jobs import insert_job
from app.services.models.crop_embedding import load_vectors
from app.services.review.comparisons import describe_comparison
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    list_all_items,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import (
    fetch_gallery,
    run_training,
    wait_for_job,
    wait_for_success,
    wait_until,
)
from tests.support.stores import build_settings, open_database
from tests.support.synthetic_cameras import CAMERAS, draw_camera_jpeg, populate_gallery


def fetch_comparison(api, model):
    return assert_status(api.get(f"/models/{model}/comparison"))


def fetch_pairs(api, model, limit=1):
    query = {**api.params, "compare": model, "limit": limit}
    return assert_status(api.get("/review", params=query))["items"]


def post_pair_answer(api, pair, answer):
    body = {"first": pair["first"]["id"], "second": pair["second"]["id"], "answer": answer}
    return assert_status(api.post("/review/answers", json=body), 201)


def answer_with_ground_truth(api, model, samples):
    """Answer each queued pair from the person ids in `samples`. Return the stored answers."""
    answers = []
    while pairs := fetch_pairs(api, model):
        first_person_id, second_person_id = (
            samples[pairs[0][side]["id"]][0] for side in ("first", "second")
        )
        answers.append(
            post_pair_answer(
                api, pairs[0], "same" if first_person_id == second_person_id else "different"
            )
        )
    return answers


def train_on_unlabelled_images(api, **settings):
    samples = populate_gallery(api, range(30), labelled=False)
    return samples, run_training(api, extractors=["gog"], **settings)


def test_model_with_a_better_comparison_is_activated_once(api):
    samples, result = train_on_unlabelled_images(api)
    model = result["model"]
    assert result["review_with"].startswith(f"GET /review?compare={model}&gallery=")
    initial_comparison = fetch_comparison(api, model)
    assert (
        initial_comparison["status"],
        initial_comparison["wins"],
        initial_comparison["auto_activate"],
    ) == ("undecided", 0, True)
    assert initial_comparison["summary"].startswith("gog serves now.")
    pairs = fetch_pairs(api, model, 1000)
    assert len(pairs) == 2 * initial_comparison["pending"]
    for first_pair, second_pair in zip(pairs[::2], pairs[1::2], strict=True):
        assert first_pair["first"] == second_pair["first"]
        assert first_pair["second"]["id"] < second_pair["second"]["id"]
        assert first_pair["first"]["camera"] != first_pair["second"]["camera"]
        assert first_pair["score"] is None

    assert len(answer_with_ground_truth(api, model, samples)) <= 40
    wait_for_job(api, {"id": fetch_comparison(api, model)["activation_job"]})
    final_comparison = fetch_comparison(api, model)
    assert (
        final_comparison["status"],
        final_comparison["active_model"],
        final_comparison["compared_with"],
    ) == (
        "better",
        model,
        "gog",
    )
    assert final_comparison["evidence"] >= final_comparison["min_evidence"]

    wait_for_success(api, api.post("/models/rollback"))
    post_pair_answer(api, pairs[-1], "unsure")
    assert [job["kind"] for job in list_all_items(api, "/jobs")].count("activate") == 2
    assert fetch_gallery(api)["model"] == "gog"
    assert "Activate it" in fetch_comparison(api, model)["summary"]
    assert_status(api.delete(f"/models/{model}"), 204)
    assert_problem(api.get(f"/models/{model}/comparison"), 404)


def test_a_switch_of_models_cancels_automatic_activation(api, service):
    samples, result = train_on_unlabelled_images(api)
    model = result["model"]
    wait_for_success(api, api.post(f"/models/{model}/activate"))
    wait_for_success(api, api.post("/models/rollback"))
    answer_with_ground_truth(api, model, samples)
    comparison = fetch_comparison(api, model)
    assert (comparison["status"], comparison["activation_job"]) == ("better", None)
    assert (comparison["auto_activate"], comparison["active_model"]) == (False, "gog")

    # The state of an activation that stayed queued while another job switched models.
    wait_for_success(api, api.post("/models/lomo/activate"))
    with open_database(service.variables) as database, database.write() as connection:
        gallery = lock_gallery(connection, api.params["gallery"])
        job_id = insert_job(connection, "activate", gallery, ActivateRequest(model=model))
        update_statement = comparisons.update().filter_by(model=model)
        connection.execute(update_statement.values(activation_job=job_id))
    assert "switched to lomo" in wait_for_job(api, {"id": job_id}, "failed")["error"]
    assert fetch_gallery(api)["model"] == "lomo"


@sqlite_only
def test_labelled_frames_without_a_track_count_once_per_person_and_camera(api):
    for shot in range(12):
        populate_gallery(api, range(2), shot=shot)
    comparison = fetch_comparison(api, "lomo")
    trial_count = sum(comparison[name] for name in ("wins", "losses", "ties", "pending"))
    assert trial_count == 2 * len(CAMERAS)


@sqlite_only
def test_concurrent_requests_embed_the_sample_once(api, service, monkeypatch):
    populate_gallery(api, range(10), labelled=False)

    loaded_models = []

    def load_vectors_slowly(context, gallery, model, ids, progress):
        loaded_models.append(model)
        time.sleep(0.3)
        return load_vectors(context, gallery, model, ids, progress)

    monkeypatch.setattr("app.services.review.comparisons.load_vectors", load_vectors_slowly)
    with open_context(build_settings(service.variables)) as context, ThreadPoolExecutor(3) as pool:
        options = {"gallery": api.params["gallery"], "model": "lomo"}
        first_result, *other_results = pool.map(
            lambda _: describe_comparison(context, **options), range(3)
        )
    assert (other_results, loaded_models) == ([first_result, first_result], ["lomo"])


@sqlite_only
def test_worse_model_is_not_activated_and_answers_can_be_deleted(api):
    samples, result = train_on_unlabelled_images(api, activate="always")
    assert "is the active model" in assert_problem(
        api.get(f"/models/{result['model']}/comparison"), 409
    )
    answers = answer_with_ground_truth(api, "gog", samples)
    comparison = fetch_comparison(api, "gog")
    assert (comparison["status"], comparison["activation_job"]) == ("worse", None)
    assert_status(api.delete(f"/review/answers/{answers[-1]['id']}"), 204)
    assert fetch_comparison(api, "gog")["status"] == "undecided"
    assert_status(api.delete(f"/gallery/{answers[0]['first']}"), 204)
    assert fetch_comparison(api, "gog")["losses"] < comparison["losses"]


@sqlite_only
def test_activate_never_leaves_a_better_model_inactive_and_new_images_add_trials(api):
    samples, result = train_on_unlabelled_images(api, activate="never")
    model = result["model"]
    while pairs := fetch_pairs(api, model):
        post_pair_answer(api, pairs[0], "unsure")
    comparison = fetch_comparison(api, model)
    assert (comparison["status"], comparison["wins"], comparison["pending"]) == (
        "inconclusive",
        0,
        0,
    )
    samples |= (new_samples := populate_gallery(api, range(30, 50), labelled=False))
    assert {pair["first"]["id"] for pair in fetch_pairs(api, model, 1000)} <= new_samples.keys()
    answer_with_ground_truth(api, model, samples)
    comparison = fetch_comparison(api, model)
    assert (comparison["status"], comparison["activation_job"]) == ("better", None)
    assert "Activate it" in comparison["summary"]


def test_label_on_one_frame_applies_to_its_track_and_triggers_activation(api):
    samples = [
        (person, camera, shot) for person in range(16) for camera in range(3) for shot in (0, 1)
    ]
    image_ids = upload_images(
        api,
        *(draw_camera_jpeg(*sample) for sample in samples),
        camera=[CAMERAS[camera] for _, camera, _ in samples],
        track=[f"t{person}" for person, _, _ in samples],
    )
    model = run_training(api, extractors=["gog"])["model"]
    probes = {
        (pair["first"]["camera"], pair["first"]["track"]) for pair in fetch_pairs(api, model, 1000)
    }
    assert len(probes) == fetch_comparison(api, model)["pending"]
    for image_id, (person, _, _) in zip(image_ids[::2], samples[::2], strict=True):
        assert_status(api.patch(f"/gallery/{image_id}", json={"identity": f"person-{person}"}))
    comparison = fetch_comparison(api, model)
    assert (comparison["status"], comparison["pending"]) == ("better", 0)
    wait_until(lambda: fetch_gallery(api)["model"] == model)
    assert list_all_items(api, "/review/answers") == []


@pytest.mark.parametrize(("holdout", "is_activated"), [(0.6, True), (0, False)])
@sqlite_only
def test_only_held_out_labels_count_in_the_comparison(api, holdout, is_activated):
    populate_gallery(api, range(20))
    result = run_training(api, extractors=["gog"], holdout=holdout)
    comparison = fetch_comparison(api, result["model"])
    assert (result["activated"], result["review_with"]) == (is_activated, None)
    assert (comparison["wins"] > 0) == is_activated == ("labelled tracks" in result["reason"])


@sqlite_only
def test_empty_gallery_is_inconclusive_and_unknown_model_returns_404(api):
    assert fetch_pairs(api, "lomo") == []
    assert fetch_comparison(api, "lomo")["status"] == "inconclusive"
    assert_problem(api.get("/review", params={**api.params, "compare": "missing"}), 404)
