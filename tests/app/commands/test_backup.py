"""`reid backup` on a live service, and `reid restore` into SQLite with object storage."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from app.auth.api_keys import KeyRequest, create_key
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_match_response,
    list_all_items,
    upload_images,
)
from tests.support.service import run_reid, run_reid_checked, run_service
from tests.support.stores import create_store, open_database


def test_backup_round_trip_during_ingest(service, trained_gallery, api, tmp_path):
    backup_path, acknowledged_ids, stop_event = tmp_path / "reid.backup", [], threading.Event()

    def ingest_images():
        for batch_index in itertools.takewhile(
            lambda _: not stop_event.wait(0.02), itertools.count()
        ):
            acknowledged_ids.extend(
                upload_images(
                    api,
                    draw_person_jpeg(),
                    draw_person_jpeg(1),
                    external_id=[f"a{batch_index}", f"b{batch_index}"],
                )
            )

    initial_ids = upload_images(api, draw_person_jpeg(2), draw_person_jpeg(3))
    with ThreadPoolExecutor() as pool:
        ingest_future = pool.submit(ingest_images)
        try:
            run_reid_checked("backup", backup_path, **service.variables)
        finally:
            stop_event.set()
        ingest_future.result()

    with create_store("sqlite", tmp_path / "data") as store:
        store["REID_STORAGE_URL"] = f"file://{tmp_path}/storage"
        run_reid_checked("restore", backup_path, **store)
        shutil.rmtree(tmp_path / "data" / "models")  # Forces a download from storage.
        with open_database(store) as database:
            key = create_key(database, KeyRequest(name="me", role="admin")).key
        with (
            run_service(key=key, REID_LOCAL_WORKER=False, **store) as restored_service,
            restored_service.connect(trained_gallery.gallery) as restored_api,
            service.connect(trained_gallery.gallery) as original_api,
            restored_service.connect(api.params["gallery"]) as ingest_api,
        ):
            for image_id in list(trained_gallery.samples)[::30]:
                assert get_match_response(restored_api, image=image_id) == get_match_response(
                    original_api, image=image_id
                )
            assert (
                get_match_response(restored_api, image=image_id)["model"] == trained_gallery.model
            )
            assert list_all_items(restored_api) == list_all_items(original_api)
            restored_ids = [item["id"] for item in list_all_items(ingest_api)]
            assert len(restored_ids) % 2 == 0
            assert len(initial_ids) < len(restored_ids)
            assert restored_ids == (initial_ids + acknowledged_ids)[: len(restored_ids)]
            assert (
                get_match_response(ingest_api, image=restored_ids[-1])["searched"]
                >= len(restored_ids) - 1
            )
            crop_path = f"/gallery/{restored_ids[-1]}/image"
            assert ingest_api.get(crop_path).content == api.get(crop_path).content
            assert upload_images(ingest_api, draw_person_jpeg(4))[0] > max(acknowledged_ids)
            assert_problem(restored_api.get("/gallery", headers={"authorization": ""}), 401)
            assert "in use" in run_reid("restore", backup_path, "--replace", **store).stderr
            assert_status(ingest_api.get(f"/gallery/{restored_ids[-1]}"))
