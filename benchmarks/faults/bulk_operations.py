"""Overlaps bulk operations on two gateways, and kills a gateway in the middle of each."""

import json
import os
import signal
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx
import sqlalchemy as sa

from app.database.connection import Database
from app.database.tables import bulk_operations, galleries, images
from benchmarks.faults.deployment import DatabaseKind, Deployment, run_deployment_on
from benchmarks.faults.violations import ViolationLog
from benchmarks.support.report import Report
from tests.support.api_calls import assert_status
from tests.support.jobs import wait_until
from tests.support.stores import open_database
from tests.support.vectors import DIMENSION, MODEL, generate_vectors

WRONG_STATE = "wrong final states"
WRONG_STATUS = "wrong response statuses"
_TRACK_COUNT = 7
_UPLOAD_BATCH_SIZE = 1000
_MAX_ATTEMPTS = 10


@dataclass(frozen=True)
class Call:
    """`{a}` and `{b}` in `path` and `body` are placeholders for the trial's gallery names."""

    method: str
    path: str
    body: dict[str, Any] | None = None


@dataclass(frozen=True)
class Scenario:
    """`first_call` is killed, or overlapped by `second_call`.

    `expected` maps each remaining (gallery, camera) to its image count divided by `camera_size`.
    """

    first_call: Call
    expected: dict[tuple[str, str], int]
    second_call: Call | None = None
    second_status: int = 200


_MERGE = Call("POST", "/galleries/merge", {"sources": ["{a}"], "into": "{b}"})
_MERGE_CAMERAS = Call("POST", "/cameras/merge?gallery={a}", {"sources": ["x"], "into": "y"})
_ERASE_IDENTITY = Call("DELETE", "/identities/ann?gallery={a}")
_MERGED_STATE = {("b", "x"): 2, ("b", "y"): 2}
_GALLERY_B_STATE = {("b", "x"): 1, ("b", "y"): 1}

KILL_SCENARIOS = {
    "gallery merge": Scenario(_MERGE, _MERGED_STATE),
    "gallery erasure": Scenario(Call("DELETE", "/galleries/{a}"), _GALLERY_B_STATE),
    "camera rename": Scenario(
        Call("PATCH", "/cameras/x?gallery={a}", {"name": "z"}),
        _GALLERY_B_STATE | {("a", "y"): 1, ("a", "z"): 1},
    ),
    "camera merge": Scenario(_MERGE_CAMERAS, _GALLERY_B_STATE | {("a", "y"): 2}),
    "identity erasure": Scenario(_ERASE_IDENTITY, _GALLERY_B_STATE),
    "POST /erase": Scenario(
        Call("POST", "/erase?gallery={a}", {"exclude_camera": ["y"]}),
        _GALLERY_B_STATE | {("a", "y"): 1},
    ),
}
OVERLAP_SCENARIOS = {
    "identity erasure during a gallery merge": Scenario(
        _MERGE,
        _GALLERY_B_STATE,
        Call("DELETE", "/identities/ann?gallery={b}"),
        second_status=204,
    ),
    "identity rename during its erasure": Scenario(
        _ERASE_IDENTITY,
        _GALLERY_B_STATE,
        Call("PATCH", "/identities/ann?gallery={a}", {"name": "eve"}),
        second_status=404,
    ),
    "opposite gallery merges": Scenario(
        _MERGE,
        _MERGED_STATE,
        Call("POST", "/galleries/merge", {"sources": ["{b}"], "into": "{a}"}),
        second_status=404,
    ),
    "two merges into one camera": Scenario(
        Call("POST", "/cameras/merge?gallery={a}", {"sources": ["x"], "into": "z"}),
        _GALLERY_B_STATE | {("a", "z"): 2},
        Call("POST", "/cameras/merge?gallery={a}", {"sources": ["y"], "into": "z"}),
    ),
}


class _Trial:
    """Galleries `a` (identity 'ann') and `b`, each with equal track names in cameras x and y."""

    def __init__(self, client: httpx.Client, database: Database, camera_size: int) -> None:
        self._database, self._camera_size = database, camera_size
        self._names = {key: uuid.uuid4().hex for key in "ab"}
        for key, name in self._names.items():
            assert_status(client.post("/galleries", json={"name": name, "model": MODEL}), 201)
            items = [
                {
                    "vector": vector.tolist(),
                    "identity": "ann" if key == "a" else "bob",
                    "camera": camera,
                    "track": str(index % _TRACK_COUNT),
                    "metadata": {"origin": f"{key}/{camera}/{index % _TRACK_COUNT}"},
                }
                for camera in "xy"
                for index, vector in enumerate(generate_vectors(camera_size))
            ]
            for offset in range(0, len(items), _UPLOAD_BATCH_SIZE):
                body = {"model": MODEL, "items": items[offset : offset + _UPLOAD_BATCH_SIZE]}
                assert_status(client.post("/vectors", params={"gallery": name}, json=body), 201)

    def send_call(self, client: httpx.Client, call: Call) -> int:
        """Return the response's status, or 0 if the connection broke."""
        body = json.dumps(call.body)
        for key, name in self._names.items():
            body = body.replace(f"{{{key}}}", name)
        path = call.path.format(**self._names)
        try:
            return client.request(call.method, path, json=json.loads(body)).status_code
        except httpx.TransportError:
            return 0

    def is_in_progress(self) -> bool:
        is_recorded = sa.exists().where(bulk_operations.c.parameters.is_not(None))
        with self._database.read() as connection:
            return bool(connection.scalar(sa.select(is_recorded)))

    def wait_for_first_batch(self, start_call: Callable[[], Future[int]]) -> Future[int]:
        """Start a call, and return when it has committed a batch or has ended."""
        progress = sa.select(sa.func.count(), sa.func.sum(images.c.revision))
        with self._database.read() as connection:
            initial_progress, future = connection.execute(progress).one(), start_call()
            while not future.done() and connection.execute(progress).one() == initial_progress:
                time.sleep(0.001)
        return future

    def check_state(self, violation_log: ViolationLog, name: str, scenario: Scenario) -> None:
        query = sa.select(galleries.c.name, *images.c["camera", "track", "metadata"])
        query = query.join_from(images, galleries).where(galleries.c.name.in_(self._names.values()))
        keys = {gallery: key for key, gallery in self._names.items()}
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        actual = Counter((keys[row.name], row.camera) for row in rows)
        expected = {key: count * self._camera_size for key, count in scenario.expected.items()}
        violation_log.check_invariant(
            actual == expected, WRONG_STATE, f"{name}: {actual}, not {expected}"
        )
        pairs = {((row.name, row.camera, row.track), row.metadata["origin"]) for row in rows}
        violation_log.check_invariant(
            len(dict(pairs)) == len(pairs), WRONG_STATE, f"{name} merged tracks"
        )
        origins = {origin for _, origin in pairs}
        violation_log.check_invariant(
            len(origins) == len(pairs), WRONG_STATE, f"{name} split a track"
        )


@dataclass(frozen=True)
class BulkFaultInjector:
    """Two gateways on one database. Every trial has four cameras of `camera_size` images."""

    gateway: Deployment
    other_gateway: Deployment
    database: Database
    camera_size: int
    violation_log: ViolationLog

    def _start_trial(self, pool: ThreadPoolExecutor, call: Call) -> tuple[_Trial, Future[int]]:
        trial = _Trial(self.gateway.client, self.database, self.camera_size)
        start_call = partial(pool.submit, trial.send_call, self.gateway.client, call)
        return trial, trial.wait_for_first_batch(start_call)

    def overlap_operations(self, name: str) -> bool:
        """Return True if the second call was sent while the first was in progress."""
        scenario = OVERLAP_SCENARIOS[name]
        assert scenario.second_call
        with ThreadPoolExecutor(1) as pool:
            trial, first_future = self._start_trial(pool, scenario.first_call)
            did_overlap = trial.is_in_progress()
            second_status = trial.send_call(self.other_gateway.client, scenario.second_call)
            statuses = first_future.result(), second_status
        is_expected = statuses[0] in (200, 204) and statuses[1] == scenario.second_status
        self.violation_log.check_invariant(is_expected, WRONG_STATUS, f"{name}: {statuses}")
        trial.check_state(self.violation_log, name, scenario)
        return did_overlap

    def kill_operation(self, name: str, *, should_retry: bool) -> bool:
        """Return whether the kill interrupted the operation. A retry uses the other gateway."""
        scenario = KILL_SCENARIOS[name]
        with ThreadPoolExecutor(1) as pool:
            trial, _ = self._start_trial(pool, scenario.first_call)
            os.kill(self.gateway.gateway_pid, signal.SIGKILL)
            self.gateway.reap_processes(self.gateway.gateway_pid)
        was_interrupted = trial.is_in_progress()
        if should_retry:
            status = trial.send_call(self.other_gateway.client, scenario.first_call)
            self.violation_log.check_invariant(
                status in (200, 204, 404), WRONG_STATUS, f"{name}: {status}"
            )
        else:
            wait_until(lambda: not trial.is_in_progress())
        trial.check_state(self.violation_log, name, scenario)
        self.gateway.start()
        return was_interrupted


def retry_until_interrupted(run_trial: Callable[[], bool]) -> bool:
    """Retry `run_trial` until its fault interrupts the operation. Return whether it did."""
    return any(run_trial() for _ in range(_MAX_ATTEMPTS))


@contextmanager
def deploy_gateways(kind: DatabaseKind, camera_size: int) -> Iterator[BulkFaultInjector]:
    with (
        run_deployment_on(kind, REID_LOCAL_WORKER=False) as gateway,
        closing(Deployment(gateway.log, gateway.variables)) as other_gateway,
        open_database(gateway.variables) as database,
    ):
        other_gateway.start()
        assert_status(
            gateway.client.post("/models", json={"name": MODEL, "dimension": DIMENSION}), 201
        )
        yield BulkFaultInjector(gateway, other_gateway, database, camera_size, ViolationLog())


def main(database: DatabaseKind, camera_size: int = 2500) -> None:
    """Overlapping and killed bulk operations, on galleries of 2 x CAMERA_SIZE images."""
    report = Report()
    with deploy_gateways(database, camera_size) as fault_injector:
        for name in OVERLAP_SCENARIOS:
            report.add(
                name,
                retry_until_interrupted(partial(fault_injector.overlap_operations, name)),
                min_value=1,
            )
        for name in KILL_SCENARIOS:
            for should_retry in (False, True):
                was_interrupted = retry_until_interrupted(
                    partial(fault_injector.kill_operation, name, should_retry=should_retry)
                )
                report.add(
                    f"kill during {name}{', then a retry' * should_retry}",
                    was_interrupted,
                    min_value=1,
                )
    fault_injector.violation_log.report_violations(report, WRONG_STATE, WRONG_STATUS)
    report.finish()
