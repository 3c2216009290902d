"""Times every endpoint and command, idle and under ingest. A job is timed until it is queued."""

import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from benchmarks.endpoints.calls import CALLS, find_uncovered_routes, prepare_call
from benchmarks.endpoints.commands import (
    COMMANDS,
    STORE_INDEPENDENT_COMMANDS,
    find_uncovered_commands,
    prepare_command,
)
from benchmarks.endpoints.deployment import Deployment
from benchmarks.endpoints.population import populate_store
from benchmarks.support import synthetic_vectors
from benchmarks.support.client import time_calls_ms
from benchmarks.support.synthetic_vectors import DatasetOption, Statistics, WeightsOption
from tests.support.processes import read_memory_bytes
from tests.support.service import run_service

_MAX_SAMPLES = 200
# A call that is slower than this is sampled only once.
_SLOW_MILLISECONDS = 5000


class _Timing(NamedTuple):
    name: str
    p50_ms: float
    p99_ms: float
    first_ms: float
    samples: int

    def format_row(self) -> str:
        columns = "".join(f"{value:10.1f}" for value in (self.p50_ms, self.p99_ms, self.first_ms))
        return f"{self.name:<35}{columns}{self.samples:9}"


def _time_once(deployment: Deployment, name: str) -> float:
    with ExitStack() as cleanup:
        run = (
            prepare_call(deployment, name)
            if name in CALLS
            else prepare_command(deployment, name, cleanup)
        )
        return float(time_calls_ms(lambda call: call(), [run])[0])


def _measure_latency(deployment: Deployment, name: str, seconds: float) -> _Timing:
    """Sample the latency of `name`. The first call may fill a cache and is reported separately."""
    start_time, first_latency_ms = time.monotonic(), _time_once(deployment, name)
    times = [first_latency_ms]
    if name in CALLS and first_latency_ms < _SLOW_MILLISECONDS:
        start_time, times = time.monotonic(), [_time_once(deployment, name)]
    while len(times) < _MAX_SAMPLES and time.monotonic() < start_time + seconds:
        times.append(_time_once(deployment, name))
    deployment.cancel_jobs()
    p50, p99 = float(np.median(times)), float(np.percentile(times, 99, method="higher"))
    return _Timing(name, round(p50, 2), round(p99, 2), round(first_latency_ms, 2), len(times))


@contextmanager
def _run_deployment(
    directory: Path,
    size: int,
    model: str,
    statistics: Callable[[], Statistics],
    store_metrics: dict[str, Any],
) -> Iterator[Deployment]:
    """Run a service on a populated store, and record its measurements in `store_metrics`."""
    variables = {"REID_DATA_DIR": str(directory / "data"), "REID_LOCAL_WORKER": "false"}
    if not (marker_path := directory / "filled.json").exists():
        shutil.rmtree(directory / "data", ignore_errors=True)
        populate_store(variables | {"REID_MODEL": model}, statistics(), size, marker_path)
    store_metrics |= json.loads(marker_path.read_text())
    key = store_metrics.pop("key")
    with (
        run_service(key=key, **variables) as service,
        TemporaryDirectory(dir=directory) as scratch_directory,
    ):
        routes = find_uncovered_routes(service.client.get("/openapi.json").json())
        if missing := routes | find_uncovered_commands():
            sys.exit(f"Routes or commands without a benchmark: {', '.join(sorted(missing))}")
        variables |= {"REID_URL": str(service.client.base_url), "REID_API_KEY": key}
        deployment = Deployment(service.client, variables, size, Path(scratch_directory))
        yield deployment
        deployment.reset()
        store_metrics["gateway_peak_mb"] = read_memory_bytes(service.process.pid) // 10**6


def main(
    sizes: Annotated[
        str, typer.Option(help="Comma-separated gallery sizes.")
    ] = "1000,100000,1000000",
    seconds: Annotated[float, typer.Option(help="Sampling time per name.")] = 0.25,
    ingest_rate: Annotated[float, typer.Option(min=1, help="Crops per second.")] = 20,
    only: Annotated[str, typer.Option(help="A pattern of the names to time.")] = "",
    keep: Annotated[
        Path | None, typer.Option(help="A directory to keep and reuse stores in.")
    ] = None,
    dataset: DatasetOption = None,
    weights: WeightsOption = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """With few samples, p99 is the maximum. A million images need about 12 GB of disk."""
    log_message = partial(print, file=sys.stderr if as_json else sys.stdout, flush=True)
    statistics = cache(partial(synthetic_vectors.measure_statistics, dataset, weights))
    model = str(weights or synthetic_vectors.find_default_weights() or "gog")
    # Commands run first, because training is rejected after a call adds vector-only images.
    names = [name for name in (*COMMANDS, *CALLS) if re.search(only, name)]
    stores: list[dict[str, Any]] = []
    timings: list[dict[str, Any]] = []
    for size in map(int, sizes.split(",")):
        stores.append(store_metrics := {"size": size})
        with (
            nullcontext(keep) if keep else TemporaryDirectory() as root,
            _run_deployment(
                Path(root, str(size)), size, model, statistics, store_metrics
            ) as deployment,
        ):
            for load in ("idle", "ingest"):
                deployment.reset()
                log_message(
                    f"\n{f'{size:,} images, {load}':<36}   p50 ms    p99 ms  first ms  samples"
                )
                with (
                    deployment.run_background_ingest(ingest_rate)
                    if load == "ingest"
                    else nullcontext()
                ):
                    for name in names:
                        timing = _measure_latency(deployment, name, seconds)
                        timings.append({"size": size, "load": load} | timing._asdict())
                        log_message(timing.format_row())
                names = [name for name in names if name not in STORE_INDEPENDENT_COMMANDS]
        log_message(
            "\nPopulated at {vectors_a_second:,.0f} vectors/s.".format(**store_metrics), end=" "
        )
        log_message("Gateway peak memory: {gateway_peak_mb:,} MB.".format(**store_metrics))
    if as_json:
        print(json.dumps({"ingest_rate": ingest_rate, "stores": stores, "timings": timings}))


if __name__ == "__main__":
    typer.run(main)
