from app.database.gpu_workers import register_gpu_worker
from tests.support.api_calls import assert_status
from tests.support.observability import sum_metric
from tests.support.service import run_service
from tests.support.stores import open_database
from tests.support.synthetic_cameras import populate_gallery


def test_job_on_the_auto_queue_is_counted_in_its_resolved_queue(store):
    with run_service(**store, REID_LOCAL_WORKER="false") as service:
        api = service.client

        def count_queued_jobs():
            return [sum_metric(api, "reid_jobs", queue=queue) for queue in ("cpu", "gpu")]

        populate_gallery(api, range(4))
        job = assert_status(api.post("/train", json={"method": "supervised", "holdout": 0}), 202)
        assert (job["queue"], count_queued_jobs()) == ("auto", [1, 0])
        with open_database(store) as database, database.write() as connection:
            register_gpu_worker(connection, "gpu-host", 600)
        assert count_queued_jobs() == [0, 1]
