"""Submits jobs and waits for them."""

import time

from tests.support.api_calls import assert_status, list_all_items

# Parameters of a fast training job.
FAST_TRAINING = {"method": "mkssl", "rounds": 1}


def wait_until(predicate):
    """Poll `predicate` and return its first truthy result. The timeout only prevents a hang."""
    deadline = time.monotonic() + 300
    while not (result := predicate()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.03)
    return result


def fetch_job(client, job):
    return assert_status(client.get(f"/jobs/{job['id']}"))


def fetch_job_log(client, job):
    return [line["message"] for line in list_all_items(client, f"/jobs/{job['id']}/logs")]


def wait_for_job(client, job, status="succeeded"):
    job = wait_until(lambda: (current_job := fetch_job(client, job))["finished_at"] and current_job)
    assert job["status"] == status, fetch_job_log(client, job)
    return job


def wait_for_success(client, response):
    return wait_for_job(client, assert_status(response, 202))


def run_training(client, **body):
    return wait_for_success(client, client.post("/train", json=body))["result"]


def fetch_gallery(client):
    return assert_status(client.get(f"/galleries/{client.params.get('gallery', 'default')}"))
