"""Sends oversized bodies, pixel bombs and zip bombs, and checks rejection time and memory.

The routes are read from the OpenAPI document, so new routes are covered automatically.
"""

import http.client
import json
import re
import resource
import select
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import psutil

from app.settings import MEGABYTE, Settings
from benchmarks.faults.deployment import Deployment, run_deployment
from benchmarks.faults.payloads import (
    build_array_bomb,
    build_json_bomb,
    build_pixel_bombs,
    generate_zip_bombs,
)
from benchmarks.support.report import Report
from tests.support.api_calls import draw_person_jpeg, upload_images
from tests.support.processes import read_memory_bytes
from tests.support.service import REID_EXECUTABLE, build_environment

# The allocation limit: above idle size for the gateway, and in total for `reid import`.
MEMORY_LIMIT_MEGABYTES = 256
_CHUNK = bytes(MEGABYTE // 4)


@dataclass(frozen=True)
class Outcome:
    """The result of one payload. `seconds` starts when the input first exceeds a limit."""

    name: str
    is_rejected: bool
    detail: str
    seconds: float


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    media_type: str
    file_fields: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.method} {self.path} ({self.media_type.partition('/')[2]})"


def find_routes_with_bodies(document: dict[str, Any]) -> Iterator[Route]:
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                fields = body.get("schema", {}).get("properties", {})
                files = tuple(name for name, schema in fields.items() if "'binary'" in str(schema))
                yield Route(method.upper(), re.sub(r"{\w+}", "1", path), media_type, files)


def _build_outcome(name: str, status: int, body: bytes, start_time: float) -> Outcome:
    """Count only 413 as a rejection, since exceeding the memory cap gives another status."""
    seconds = time.perf_counter() - start_time
    is_rejected = status == 413 and "limit" in json.loads(body)["detail"]
    return Outcome(name, is_rejected, f"{status} {body[:200]!r}", seconds)


def _send_oversized_body(url: httpx.URL, route: Route, limit: int, *, is_chunked: bool) -> Outcome:
    """Declare an oversized body without sending it, or send chunks until a response arrives."""
    headers = {"content-type": f"{route.media_type}; boundary=b"}
    headers |= (
        {"transfer-encoding": "chunked"} if is_chunked else {"content-length": str(limit + 1)}
    )
    field = next(iter(route.file_fields), "files")
    chunk = f'--b\r\nContent-Disposition: form-data; name="{field}"; filename="a"\r\n\r\n'.encode()
    with closing(http.client.HTTPConnection(url.host, url.port, timeout=60)) as connection:
        connection.request(route.method, route.path, headers=headers)
        sent_bytes, start_time = 0, time.perf_counter()
        with suppress(ConnectionError):
            while (
                is_chunked
                and sent_bytes < 2 * limit
                and not select.select([connection.sock], [], [], 0)[0]
            ):
                if sent_bytes <= limit:
                    start_time = time.perf_counter()
                connection.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                sent_bytes, chunk = sent_bytes + len(chunk), _CHUNK
        response = connection.getresponse()
        name = f"{route}, {'chunked' if is_chunked else 'declared'}"
        return _build_outcome(name, response.status, response.read(), start_time)


def send_oversized_bodies(deployment: Deployment) -> Iterator[Outcome]:
    for route in find_routes_with_bodies(deployment.client.get("/openapi.json").json()):
        setting = "max_video_bytes" if route.path == "/videos" else "max_request_bytes"
        default_limit = getattr(Settings(), setting)
        limit = int(str(deployment.variables.get(f"REID_{setting.upper()}", default_limit)))
        if route.path == "/videos":
            limit += MEGABYTE  # The setting limits the file, and the body also has other fields.
        for is_chunked in (False, True):
            yield _send_oversized_body(
                deployment.client.base_url, route, limit, is_chunked=is_chunked
            )


def _post_payload(deployment: Deployment, name: str, path: str, **body: Any) -> Outcome:
    start_time = time.perf_counter()
    response = deployment.client.post(path, **body)
    return _build_outcome(name, response.status_code, response.content, start_time)


def send_pixel_bombs(deployment: Deployment) -> Iterator[Outcome]:
    bombs = build_pixel_bombs()
    for route in find_routes_with_bodies(deployment.client.get("/openapi.json").json()):
        takes_images = route.file_fields and route.path not in ("/vectors", "/videos")
        for kind, bomb in bombs.items() if takes_images else ():
            copy_count = 2 if route.path == "/verify" else 1
            files = [(field, bomb) for field in route.file_fields] * copy_count
            yield _post_payload(deployment, f"{route}, {kind}", route.path, files=files)


def send_vector_bombs(deployment: Deployment) -> Iterator[Outcome]:
    form = {
        "files": {"files": build_array_bomb()},
        "data": {"model": deployment.variables["REID_MODEL"]},
    }
    yield _post_payload(deployment, "POST /vectors, a .npy", "/vectors", **form)
    for path, field in {"/vectors": "items", "/match/batch": "queries"}.items():
        body = {"content": build_json_bomb(field), "headers": {"content-type": "application/json"}}
        yield _post_payload(deployment, f"POST {path}, many {field}", path, **body)


def import_zip_bombs(deployment: Deployment) -> Iterator[Outcome]:
    """Run `reid import` on each zip bomb. The time includes process startup."""
    limit_memory = partial(
        resource.setrlimit, resource.RLIMIT_DATA, (MEMORY_LIMIT_MEGABYTES * MEGABYTE,) * 2
    )
    with TemporaryDirectory() as directory:
        for kind, bomb in generate_zip_bombs():
            (file := Path(directory, "bomb.zip")).write_bytes(bomb)
            start_time = time.perf_counter()
            result = subprocess.run(
                [REID_EXECUTABLE, "import", str(file), "--url", str(deployment.client.base_url)],
                env=build_environment({}),
                capture_output=True,
                text=True,
                preexec_fn=limit_memory,
                timeout=120,
            )
            output, seconds = result.stdout + result.stderr, time.perf_counter() - start_time
            error_match = re.search(r"^(Error: the archive|Refused 0\.jpg)", output, re.MULTILINE)
            yield Outcome(kind, result.returncode == 1 and bool(error_match), output, seconds)


SENDERS = (send_oversized_bodies, send_pixel_bombs, send_vector_bombs, import_zip_bombs)


@contextmanager
def limit_gateway_memory(deployment: Deployment) -> Iterator[Callable[[], float]]:
    """Cap the gateway's memory. Yield a function for its peak above idle RSS, in MB."""
    upload_images(
        deployment.client, *map(draw_person_jpeg, range(20))
    )  # Starts the gateway's threads, whose stacks count toward the limit.
    gateway = psutil.Process(deployment.gateway_pid)
    idle_rss, original_limits = (
        read_memory_bytes(gateway.pid, "VmRSS"),
        gateway.rlimit(psutil.RLIMIT_DATA),
    )
    max_data_bytes = read_memory_bytes(gateway.pid, "VmData") + MEMORY_LIMIT_MEGABYTES * MEGABYTE
    gateway.rlimit(psutil.RLIMIT_DATA, (max_data_bytes, original_limits[1]))
    try:
        yield lambda: (read_memory_bytes(gateway.pid) - idle_rss) / MEGABYTE
    finally:
        gateway.rlimit(psutil.RLIMIT_DATA, original_limits)


def main() -> None:
    """Send every payload to a gateway with the default limits, except a lower one for videos."""
    report = Report()
    with (
        run_deployment(REID_LOCAL_WORKER=False, REID_MAX_VIDEO_BYTES=512 * MEGABYTE) as deployment,
        limit_gateway_memory(deployment) as get_memory_increase,
    ):
        for send_payloads in SENDERS:
            name, outcomes = (
                send_payloads.__name__.replace("_", " "),
                list(send_payloads(deployment)),
            )
            report.add(name, len(outcomes), min_value=1)
            report.add(
                f"{name}: not rejected",
                sum(not outcome.is_rejected for outcome in outcomes),
                max_value=0,
            )
            report.add(
                f"{name}: slowest, s", max(outcome.seconds for outcome in outcomes), max_value=1
            )
            for outcome in outcomes:
                if not outcome.is_rejected or outcome.seconds > 1:
                    print(f"    {outcome.name}, {outcome.seconds:.2f} s: {outcome.detail[:200]!r}")
        report.add(
            "increase in the gateway's peak memory, MB",
            get_memory_increase(),
            max_value=MEMORY_LIMIT_MEGABYTES,
        )
        upload_images(deployment.client, draw_person_jpeg(0, 1))  # Checks the gateway's health.
    report.finish()
