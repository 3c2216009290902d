"""Access of gallery-bound keys, and the model operations that a write key may perform."""

from datetime import UTC, datetime

from app.registry.transitions import TransitionRecord, store_transitions
from models.transitions.fitting import fit_transitions
from tests.support.api_calls import assert_problem, assert_status, draw_person_jpeg, upload_images
from tests.support.jobs import FAST_TRAINING
from tests.support.stores import open_database
from tests.support.travel import simulate_walks

FILES = {"files": draw_person_jpeg()}


def get_names(response):
    return [item["name"] for item in assert_status(response)["items"]]


def test_inaccessible_and_nonexistent_resources_get_the_same_response(deployment):
    key, own_gallery, secret_resources = (
        deployment.create_key("admin", "own"),
        {"gallery": "own"},
        deployment.secret,
    )

    def generate_requests(gallery, model, image_id, probe_id, job_id):
        for path in ("/gallery", "/probes", "/match", "/embed"):
            yield 403, "POST", path, {"files": FILES, "data": {"gallery": gallery}}
        for path in ("/train", "/evaluate"):
            yield 403, "POST", path, {"json": {"gallery": gallery}}
        yield 403, "GET", "/gallery", {"params": {"gallery": gallery}}
        for method in ("GET", "DELETE"):
            yield 403, method, f"/galleries/{gallery}", {}
        yield 403, "PATCH", f"/galleries/{gallery}", {"json": {"name": "new"}}
        yield 403, "POST", "/galleries", {"json": {"name": gallery}}
        yield 403, "PATCH", "/galleries/own", {"json": {"name": gallery}}
        yield 403, "POST", "/galleries/merge", {"json": {"sources": [gallery], "into": "own"}}
        yield 403, "POST", "/galleries/merge", {"json": {"sources": ["own"], "into": gallery}}
        yield 403, "POST", "/train", {"json": own_gallery | {"name": model}}
        yield 404, "POST", "/train", {"json": own_gallery | {"extractors": ["gog", model]}}
        yield 404, "POST", "/evaluate", {"json": own_gallery | {"model": model}}
        yield 404, "GET", f"/models/{model}", {"params": own_gallery}
        yield 404, "POST", f"/models/{model}/activate", {"params": own_gallery}
        yield 404, "GET", "/match", {"params": own_gallery | {"image": image_id}}
        yield 404, "GET", "/match", {"params": own_gallery | {"probe": probe_id}}
        yield 404, "GET", f"/jobs/{job_id}", {}
        yield 404, "POST", f"/jobs/{job_id}/cancel", {}

    def generate_error_details(*identifiers):
        for status, method, path, options in generate_requests(*identifiers):
            detail = assert_problem(
                deployment.request_with_key(key, method, path, **options), status
            )
            for identifier in sorted(map(str, identifiers), key=len, reverse=True):
                detail = detail.replace(identifier, "*")
            yield detail

    existing_details = generate_error_details(
        "secret",
        "secret-model",
        secret_resources.image,
        secret_resources.probe,
        secret_resources.job,
    )
    assert list(existing_details) == list(
        generate_error_details("absent", "absent-model", 9001, 9002, 9003)
    )


def test_a_key_for_two_galleries_searches_one_with_the_others_probe(deployment):
    key, query = (
        deployment.create_key("read", "own", "secret"),
        {"gallery": "own", "probe": deployment.secret.probe},
    )
    assert assert_status(deployment.request_with_key(key, "GET", "/match", params=query))["matches"]
    assert get_names(deployment.request_with_key(key, "GET", "/galleries")) == ["secret", "own"]


def test_key_binding_persists_through_a_rename_and_ends_on_gallery_deletion(deployment):
    assert_status(deployment.admin.post("/galleries", json={"name": "old"}), 201)
    key = deployment.create_key("admin", "old")
    assert_status(deployment.admin.patch("/galleries/old", json={"name": "new"}))
    assert_status(deployment.admin.post("/galleries", json={"name": "old"}), 201)
    assert_status(
        deployment.request_with_key(key, "POST", "/gallery", files=FILES, data={"gallery": "new"}),
        201,
    )
    assert_problem(deployment.request_with_key(key, "GET", "/galleries/old"), 403)

    assert_status(deployment.admin.delete("/galleries/old"), 204)
    assert_status(deployment.request_with_key(key, "DELETE", "/galleries/new"), 204)
    assert_status(deployment.admin.post("/galleries", json={"name": "new"}), 201)
    for path in ("/gallery?gallery=new", "/gallery", "/metrics"):
        assert_problem(deployment.request_with_key(key, "GET", path), 403)
    for path in ("/galleries", "/jobs"):
        assert assert_status(deployment.request_with_key(key, "GET", path))["items"] == []


def test_merge_does_not_grant_the_source_key_access_to_the_target(deployment):
    with (
        deployment.service.create_gallery() as source_client,
        deployment.service.create_gallery() as target_client,
    ):
        [image_id] = upload_images(source_client, draw_person_jpeg())
        source_name, target_name = source_client.params["gallery"], target_client.params["gallery"]
    key, two_gallery_key = (
        deployment.create_key("read", source_name),
        deployment.create_key("admin", source_name, target_name),
    )
    assert_status(
        deployment.request_with_key(
            two_gallery_key,
            "POST",
            "/galleries/merge",
            json={"sources": [source_name], "into": target_name},
        )
    )
    assert_problem(
        deployment.request_with_key(
            key, "GET", f"/gallery/{image_id}", params={"gallery": target_name}
        ),
        403,
    )


def test_model_trained_in_another_gallery_hides_its_training_record(deployment):
    with deployment.service.create_gallery(model="secret-model") as client:
        query = dict(client.params)
        assert assert_status(client.get("/models/secret-model"))["cameras"] == [
            "secret-door",
            "secret-hall",
        ]
    key = deployment.create_key("read", query["gallery"])
    model = assert_status(
        deployment.request_with_key(key, "GET", "/models/secret-model", params=query)
    )
    assert (model["active"], model["cameras"], model["training"]) == (True, [], None)
    assert (
        model
        in assert_status(deployment.request_with_key(key, "GET", "/models", params=query))["items"]
    )
    assert_status(deployment.request_with_key(key, "POST", "/embed", params=query, files=FILES))

    owner_response = deployment.request_with_key(
        deployment.create_key("read", "secret"), "GET", "/models/secret-model?gallery=secret"
    )
    assert assert_status(owner_response)["training"]["job"] == deployment.secret.job


def test_model_trained_in_another_gallery_hides_its_travel_times(deployment):
    trajectories, cameras = (
        simulate_walks(60, seed=0),
        ["secret-door", "secret-hall", "secret-yard"],
    )
    transitions = fit_transitions(trajectories.observations, trajectories.person_ids, weight=0.1)
    record = TransitionRecord.from_fit(transitions, cameras, datetime.now(UTC))
    variables = deployment.service.variables.copy()
    del variables["REID_LOCAL_WORKER"]
    with open_database(variables) as database, database.write() as connection:
        store_transitions(connection, "secret-model", record)
    with deployment.service.create_gallery(model="secret-model") as client:
        query = dict(client.params)
        upload_images(client, draw_person_jpeg(0), draw_person_jpeg(1), camera=cameras[:2])
        assert len(assert_status(client.get("/transitions"))["items"]) == 4
    for galleries, item_count in [([query["gallery"]], 0), ([query["gallery"], "secret"], 4)]:
        key = deployment.create_key("read", *galleries)
        response = deployment.request_with_key(key, "GET", "/transitions", params=query)
        assert len(assert_status(response)["items"]) == item_count


def test_write_key_cannot_activate_a_model_through_any_job(deployment):
    key, body = deployment.create_key("write", "own"), FAST_TRAINING | {"gallery": "own"}
    for activate in ("always", "if_better"):
        response = deployment.request_with_key(
            key, "POST", "/train", json=body | {"activate": activate}
        )
        assert "admin" in assert_problem(response, 403)
    own_job = assert_status(deployment.request_with_key(key, "POST", "/train", json=body), 202)
    assert own_job["settings"]["activate"] == "never"
    assert_status(deployment.request_with_key(key, "POST", f"/jobs/{own_job['id']}/cancel"))
    assert_status(deployment.request_with_key(key, "POST", f"/jobs/{own_job['id']}/resume"), 202)

    admin_key = deployment.create_key("admin", "own")
    for response in (
        deployment.request_with_key(admin_key, "POST", "/train", json=body),
        deployment.request_with_key(admin_key, "POST", "/models/gog/activate?gallery=own"),
    ):
        job_path = f"/jobs/{assert_status(response, 202)['id']}"
        assert_problem(deployment.request_with_key(key, "POST", f"{job_path}/cancel"), 403)
        assert_status(deployment.request_with_key(admin_key, "POST", f"{job_path}/cancel"))
        assert_problem(deployment.request_with_key(key, "POST", f"{job_path}/resume"), 403)
