"""Tests `reid models` while a gateway is running."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    embed_files,
    get_ids,
    get_match_response,
    list_all_items,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.service import run_reid, run_reid_checked, run_service

run_models_command = partial(run_reid_checked, "models")


@sqlite_only
def test_model_is_activated_and_rolled_back_while_serving(store, tiny_model):
    with (
        run_service(**store) as service,
        service.create_gallery() as other_client,
        ThreadPoolExecutor() as pool,
    ):
        api = service.client
        image_ids = upload_images(api, *map(draw_person_jpeg, range(12)))
        [probe_id] = upload_images(api, draw_person_jpeg(3), path="/probes")
        upload_images(other_client, draw_person_jpeg())
        initial_result = get_match_response(api, probe=probe_id)
        assert "96 values" in run_models_command("add", *tiny_model, **store)

        activation_future = pool.submit(run_models_command, "activate", "tiny", **store)
        for shot in itertools.takewhile(lambda _: not activation_future.done(), itertools.count()):
            image_ids += upload_images(api, draw_person_jpeg(20, 1, shot), camera="meanwhile")
            result = get_match_response(api, probe=probe_id)
            assert result["searched"] == len(image_ids)
            assert result["matches"][0]["score"] == pytest.approx(1, abs=2e-3)
        activation_future.result()

        activated_result = get_match_response(api, probe=probe_id)
        assert (activated_result["model"], activated_result["searched"]) == ("tiny", len(image_ids))
        assert activated_result["matches"][0]["id"] == image_ids[3]
        assert (
            len(embed_files(api, draw_person_jpeg())[0]),
            get_match_response(other_client, probe=probe_id)["model"],
        ) == (96, "gog")
        assert {
            item["name"]: item["active"] for item in list_all_items(api, "/models", limit=1)
        } == {
            "gog": False,
            "tiny": True,
        }
        assert re.search(r"tiny\W.*\W96\W.*default", run_models_command("list", **store))
        merge_body = {"sources": [other_client.params["gallery"]], "into": "default"}
        assert "same model" in assert_problem(api.post("/galleries/merge", json=merge_body), 409)

        assert_status(api.delete(f"/gallery/{image_ids[-1]}"), 204)
        later_ids = upload_images(api, draw_person_jpeg(21), camera="later")
        run_models_command("activate", "gog", **store)
        rollback_result = get_match_response(
            api, probe=probe_id, exclude_camera=["meanwhile", "later"]
        )
        assert rollback_result["model"] == initial_result["model"]
        assert [(item["id"], item["score"]) for item in rollback_result["matches"]] == [
            (item["id"], item["score"]) for item in initial_result["matches"]
        ]
        assert sorted(get_ids(search_by_file(api, k=1000))) == image_ids[:-1] + later_ids


@sqlite_only
def test_a_model_that_cannot_be_added_is_an_error_and_is_not_listed(store, tiny_model):
    result = run_reid("models", "add", tiny_model[0], **store)
    assert result.returncode == 1
    assert "--size --mean --std" in result.stderr
    assert "Traceback" not in result.stderr
    assert "tiny" not in run_models_command("list", **store)
