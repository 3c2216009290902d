"""Tests of model activation, rollback and removal."""

import pytest
import sqlalchemy as sa

from app.database.tables import crops, vectors
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    list_all_items,
    search_by_file,
    sqlite_only,
)
from tests.support.jobs import (
    FAST_TRAINING,
    fetch_gallery,
    run_training,
    wait_for_job,
    wait_for_success,
)
from tests.support.stores import fetch_rows, open_database
from tests.support.synthetic_cameras import populate_gallery


def fetch_vector_models(service, image_ids):
    query = sa.select(vectors.c.model).where(vectors.c.image_id.in_(image_ids)).distinct()
    return {row.model for row in fetch_rows(service.variables, query)}


@pytest.mark.slow_with(database="sqlite")
def test_rollback_embeds_only_images_added_after_activation(service, api, trained_gallery):
    assert "no previous model" in assert_problem(api.post("/models/rollback"), 409)
    image_ids = populate_gallery(api, range(4))
    initial_matches = search_by_file(api, k=100)
    wait_for_success(api, api.post(f"/models/{trained_gallery.model}/activate"))
    new_ids = populate_gallery(api, [9])
    with open_database(service.variables) as database, database.write() as connection:
        # Embedding these again would now show in their scores.
        connection.execute(
            crops.update().where(crops.c.image_id.in_(image_ids)).values(data=draw_person_jpeg())
        )
    job = wait_for_success(api, api.post("/models/rollback"))
    assert job["result"] == {"model": "gog", "previous_model": trained_gallery.model}
    scores = {item["id"]: item["score"] for item in search_by_file(api, k=100)}
    assert scores.keys() == {*image_ids, *new_ids}
    assert [scores[item["id"]] for item in initial_matches] == pytest.approx(
        [item["score"] for item in initial_matches]
    )

    wait_for_success(api, api.post("/models/whos/activate"))
    assert fetch_vector_models(service, image_ids) == {"gog", "whos"}


@sqlite_only
def test_a_failed_activation_names_the_image(service, api):
    image_id = max(populate_gallery(api, [0]))
    with open_database(service.variables) as database, database.write() as connection:
        connection.execute(crops.update().where(crops.c.image_id == image_id).values(data=b"?"))
    job = wait_for_job(api, assert_status(api.post("/models/whos/activate"), 202), "failed")
    assert fetch_gallery(api)["model"] == "gog"
    assert job["error"].startswith(f"image {image_id} cannot be embedded: it is not a JPEG")


def test_removing_a_model_deletes_its_data_and_reserves_its_name(service, api):
    image_ids = populate_gallery(api, range(6))
    model = run_training(api, **FAST_TRAINING, activate="always")["model"]
    digest = assert_status(api.get(f"/models/{model}"))["head"]["sha256"]
    assert "serves the gallery" in assert_problem(api.delete(f"/models/{model}"), 409)
    assert "not trained" in assert_problem(api.delete("/models/gog"), 409)
    wait_for_success(api, api.post("/models/rollback"))
    assert list(service.data_directory.glob(f"models/*{digest}*"))

    assert_status(api.delete(f"/models/{model}"), 204)
    assert not list(service.data_directory.glob(f"models/*{digest}*"))
    assert (fetch_vector_models(service, image_ids), fetch_gallery(api)["previous_model"]) == (
        {"gog"},
        None,
    )
    assert model not in [item["name"] for item in list_all_items(api, "/models")]
    assert_problem(api.get(f"/models/{model}"), 404)
    assert_problem(api.post(f"/models/{model}/activate"), 404)
    assert_problem(api.post("/galleries", json={"name": "late", "model": model}), 404)
    assert "taken" in assert_problem(api.post("/train", json={"name": model}), 409)
