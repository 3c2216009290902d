"""Runs the commands and health checks of docker-compose.yml without a container engine."""

import shutil
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from tests.deploy.build_files import needs_compose, read_compose_config
from tests.deploy.containers import PATH, Project
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    search_by_file,
    upload_images,
)
from tests.support.jobs import fetch_job, wait_for_job, wait_for_success

pytestmark = [
    needs_compose,
    pytest.mark.skipif(
        not (shutil.which("initdb", path=PATH) and shutil.which("redis-server")),
        reason="PostgreSQL and Redis are not both installed",
    ),
]


@pytest.fixture
def project():
    # Not `tmp_path`: a socket's path must be short, and PostgreSQL may run as another user.
    with TemporaryDirectory() as directory:
        Path(directory).chmod(0o711)
        project = Project(
            read_compose_config("--profile", "gpu", REID_MODEL="gog"), Path(directory)
        )
        try:
            yield project
        finally:
            project.stop_services()


@pytest.mark.slow
def test_the_stack_prints_a_key_once_serves_runs_jobs_and_persists_its_data(project):
    assert not any(
        project[service_name].is_healthy()
        for service_name in ("postgres", "redis", "gateway", "worker")
    )
    project.start_services("gateway", "worker")
    [key] = [line for line in project["setup"].log.splitlines() if " " not in line]

    with httpx.Client(base_url=f"http://127.0.0.1:{project.port}", trust_env=False) as api:
        assert_problem(api.get("/gallery"), 401)
        api.headers["authorization"], api.timeout = f"Bearer {key}", 120
        assert_status(api.get("/ready"))
        files = [draw_person_jpeg(person, camera) for person in range(2) for camera in (1, 2)]
        upload_images(api, *files, identity=["ada", "ada", "bob", "bob"], camera=["1", "2"] * 2)
        assert search_by_file(api, draw_person_jpeg(1))[0]["identity"] == "bob"
        gpu_job = assert_status(api.post("/evaluate", json={"queue": "gpu"}), 202)
        assert wait_for_success(api, api.post("/evaluate"))["result"]["rank1"] == 100
        assert fetch_job(api, gpu_job)["status"] == "queued"

        project["worker"].stop()
        assert project["worker"].process.returncode == 0, project["worker"].log
        assert not project["worker"].is_healthy()
        project.stop_services()
        assert project["gateway"].process.returncode in (0, 128 + signal.SIGTERM)
        assert not any(
            key in project[service_name].log for service_name in ("gateway", "worker", "postgres")
        )

        project.start_services("gateway", "gpu-worker")
        assert all(" " in line for line in project["setup"].log.splitlines())
        assert key not in project["setup"].log
        assert search_by_file(api, draw_person_jpeg(1))[0]["identity"] == "bob"
        wait_for_job(api, gpu_job)
