"""One authenticated service per database. It has no worker, so its jobs stay queued."""

import functools
import json
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from PIL import Image

from app.auth.api_keys import KeyRequest, create_key
from app.database.galleries import lock_gallery
from app.database.people import assign_tracks, create_people
from app.services.context import open_context
from app.services.jobs.sample_sheets import store_samples
from app.services.review.suggestions import SuggestedCluster, replace_suggestions
from tests.support.api_calls import draw_person_jpeg, upload_images
from tests.support.service import build_auth_headers, run_reid_checked, run_service
from tests.support.stores import build_settings, create_store, open_database
from tests.support.synthetic_cameras import populate_gallery


def _start_deployment(stack, store):
    """Start and populate a service. Every name in the gallery `secret` contains "secret"."""
    database = stack.enter_context(open_database(store))
    database.migrate_schema()

    def create_api_key(role, *galleries):
        request = KeyRequest(name=uuid.uuid4().hex, role=role, galleries=galleries)
        return create_key(database, request).key

    service = stack.enter_context(
        run_service(key=create_api_key("admin"), REID_LOCAL_WORKER=False, **store)
    )
    for name in ("secret", "own"):
        service.client.post("/galleries", json={"name": name}).raise_for_status()
    secret_client, own_client = (
        stack.enter_context(service.connect(name)) for name in ("secret", "own")
    )
    image_id = min(
        populate_gallery(secret_client, range(4), cameras=("secret-door", "secret-hall"))
    )
    [probe_id] = upload_images(
        secret_client, draw_person_jpeg(), path="/probes", identity="secret-person"
    )
    populate_gallery(own_client, range(4), cameras=("door", "hall"))
    training_command = "train --gallery secret --name secret-model --method mkssl --rounds 1 --json"
    run_reid_checked(*training_command.split(), "--activate", "never", **store)
    [job] = secret_client.get("/jobs").json()["items"]
    with (
        database.write() as connection
    ):  # The route tests also use the job id as the step parameter.
        store_samples(connection, job["id"], job["id"], {}, {image_id: Image.new("RGB", (8, 16))})

    response = secret_client.post(
        "/review/answers", json={"first": image_id, "second": image_id + 1, "answer": "same"}
    )
    [unlabelled_id] = upload_images(secret_client, draw_person_jpeg(9))
    with open_context(build_settings(store)) as context:
        replace_suggestions(
            context, context.get_gallery("secret"), [SuggestedCluster([unlabelled_id], 1, image_id)]
        )
    [suggestion] = secret_client.get("/suggestions").json()["items"]

    track_id = secret_client.get(f"/gallery/{image_id}").json()["track_id"]
    with database.write() as connection:
        gallery_row, [person_id] = lock_gallery(connection, "secret"), create_people(connection, 1)
        assign_tracks(connection, gallery_row, {track_id: person_id})

    def request_with_key(key, method, path, headers=None, **options):
        request = service.client.build_request(method, path, **options)
        del request.headers["authorization"]
        request.headers.update(build_auth_headers(key) | (headers or {}))
        return service.client.send(request)

    def dump_state():
        paths = (
            "/gallery",
            "/probes",
            "/jobs",
            "/models",
            "/galleries/secret",
            "/review/answers",
            "/suggestions",
            "/holds",
            "/tracks",
            "/retention",
        )
        return json.dumps([secret_client.get(path).raise_for_status().json() for path in paths])

    return SimpleNamespace(
        service=service,
        admin=service.client,
        create_key=create_api_key,
        request_with_key=request_with_key,
        secret=SimpleNamespace(
            image=image_id,
            probe=probe_id,
            track=track_id,
            person=person_id,
            job=job["id"],
            answer=response.json()["id"],
            suggestion=suggestion["id"],
            dump_state=dump_state,
        ),
    )


@pytest.fixture(scope="package")
def _deployments(tmp_path_factory):
    with ExitStack() as stack:

        @functools.cache
        def get_deployment(database):
            store = create_store(database, tmp_path_factory.mktemp(database))
            return _start_deployment(stack, stack.enter_context(store))

        yield get_deployment


@pytest.fixture
def deployment(database, _deployments):
    return _deployments(database)
