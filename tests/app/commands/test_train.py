"""Tests `reid train`, `evaluate` and `jobs`, with and without a running service."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.support.api_calls import assert_status, sqlite_only
from tests.support.jobs import FAST_TRAINING, fetch_gallery, fetch_job, wait_for_job, wait_until
from tests.support.processes import (
    find_descendants,
    find_module_process,
    needs_proc,
    read_process_state,
)
from tests.support.service import (
    REID_EXECUTABLE,
    build_environment,
    run_reid,
    run_reid_checked,
    run_service,
)
from tests.support.synthetic_cameras import populate_gallery

pytestmark = sqlite_only


@needs_proc
@pytest.mark.slow
def test_without_a_service_a_job_is_interrupted_resumed_and_activated(store):
    with run_service(**store) as service:
        populate_gallery(service.client, range(20))
    queued_job = json.loads(run_reid_checked("evaluate", "--no-wait", "--json", **store))

    command = [REID_EXECUTABLE, "train", "--method", "mkssl", "--eta", "0.5", "--name", "first"]
    command += ["--activate", "never"]
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=build_environment(store), **pipe_options) as process:
        wait_until(lambda: find_module_process(process.pid, "worker.execute"))
        child_processes = find_descendants(process.pid)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
    assert process.returncode == 130
    assert {read_process_state(pid) for pid in child_processes} == {"Z"}
    assert "Traceback" not in stderr
    latest_job, unchanged_job = json.loads(run_reid_checked("jobs", "--json", **store))["items"]
    assert (latest_job["status"], latest_job["settings"]["eta"], unchanged_job) == (
        "cancelled",
        0.5,
        queued_job,
    )

    output = run_reid_checked(*re.search(r"run: reid (.*)", stderr)[1].split(), **store)
    assert re.search(r"mAP\W+[\d.]+\W+[\d.]+\W+[\d.]+ to", output)
    assert "first is not active" in output
    output = run_reid_checked(*shlex.split(re.search(r"run: reid (.*)", output)[1]), **store)
    assert "first serves the gallery 'default'" in output
    assert "first: rank-1" in run_reid_checked("evaluate", **store)
    assert "gog serves" in run_reid_checked("models", "rollback", **store)
    run_reid_checked("models", "remove", "first", **store)

    run_reid_checked("jobs", "cancel", queued_job["id"], **store)
    watch_result = run_reid("jobs", "watch", queued_job["id"], **store)
    assert (watch_result.returncode, watch_result.stdout) == (1, "Job 1: cancelled.\n")
    assert re.search(
        r"2\W+train\W+default\W+succeeded\W+100%\W+first", run_reid_checked("jobs", **store)
    )


def test_job_runs_once_while_a_service_is_running(service, api):
    populate_gallery(api, range(10), labelled=False)
    options = ["--gallery", api.params["gallery"], "--extractors", "gog,whos", "--activate=always"]
    result = run_reid("train", *options, "--json", **service.variables)
    job = json.loads(result.stdout)
    assert (job, job["attempts"]) == (fetch_job(api, job), 1)
    assert fetch_gallery(api)["model"] == job["result"]["model"]
    assert "Training on 30 of 30 images" in result.stderr
    assert "another camera" in run_reid_checked("jobs", "show", job["id"], **service.variables)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "and has 0"),
        (["train", "--eta", "2"], "eta: no such option"),
        (["evaluate", "--seed", "many"], "seed:"),
        (["jobs", "show", "99999"], "no job 99999"),
        (["jobs", "--gallery", "nowhere"], "no gallery named 'nowhere'"),
    ],
)
def test_invalid_arguments_are_reported(service, arguments, message):
    result = run_reid(*arguments, **service.variables)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def test_an_uninitialized_data_directory_is_reported(store):
    assert "REID_DATA_DIR" in run_reid("train", **store).stderr


def has_lower_priority(pid):
    return pid and os.getpriority(os.PRIO_PROCESS, pid) > os.nice(0)


@needs_proc
def test_children_exit_with_the_service_and_the_job_resumes_on_restart(store):
    store["REID_JOB_LEASE_SECONDS"] = 2
    for attempt, signal_number in enumerate((signal.SIGTERM, signal.SIGKILL), 1):
        with run_service(**store | {"REID_JOB_NICENESS": ""}) as service:
            if attempt == 1:
                populate_gallery(service.client, range(20))
                job = assert_status(service.client.post("/train", json=FAST_TRAINING), 202)
            pid = service.process.pid
            wait_until(
                lambda pid=pid: has_lower_priority(find_module_process(pid, "worker.execute"))
            )
            child_processes = find_descendants(pid)
            service.process.send_signal(signal_number)
            wait_until(
                lambda child_processes=child_processes: (
                    {read_process_state(pid) for pid in child_processes} == {"Z"}
                )
            )
            assert "Traceback" not in service.log
    with run_service(**store) as service:
        assert wait_for_job(service.client, job)["attempts"] == 3
