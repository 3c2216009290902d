"""Compares throughput and build time with pgvector's HNSW, on the same vectors at equal recall.

Starts its own PostgreSQL, with memory for the whole graph and all cores for the build. Both use
half precision, the same number of client processes, and persistent connections.
"""

import bisect
import getpass
import multiprocessing
import os
import shutil
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import psycopg
import typer

from benchmarks.search import wait_until_idle
from benchmarks.support.report import Report
from benchmarks.support.synthetic_gallery import K, SyntheticGallery, compute_recall
from benchmarks.support.synthetic_vectors import (
    DIMENSION,
    DatasetOption,
    VectorGenerator,
    WeightsOption,
    measure_statistics,
)
from models.arrays import Floats, Integers
from models.cpu_count import CPU_COUNT
from tests.support.service import run_service

_EF_SEARCH = range(20, 1001, 20)
_HEADER = struct.pack(">HH", DIMENSION, 0)

# Connects, and yields a function from a probe index to the retrieved ids.
_SearchBackend = Callable[[], AbstractContextManager[Callable[[int], list[int]]]]


@contextmanager
def _run_postgresql(programs: Path, megabytes: int) -> Iterator[dict[str, Any]]:
    """Start PostgreSQL and yield its connection parameters. Root runs it as `nobody`."""
    user = "nobody" if os.geteuid() == 0 else getpass.getuser()
    settings = {
        "listen_addresses": "''",
        "shared_buffers": f"{2 * megabytes}MB",
        "maintenance_work_mem": f"{megabytes}MB",
        "max_parallel_maintenance_workers": CPU_COUNT - 1,  # The leader process also participates.
        "max_parallel_workers_per_gather": 0,
        "wal_level": "minimal",
        "max_wal_senders": 0,
        "max_wal_size": "8GB",
        "dynamic_shared_memory_type": "sysv",  # A container's /dev/shm is often too small.
        "jit": "off",
    }
    with TemporaryDirectory() as directory:
        shutil.chown(directory, user)
        run_program = partial(
            subprocess.run, check=True, stdout=subprocess.DEVNULL, user=user, cwd=directory
        )
        run_program([programs / "initdb", "--no-sync", "--auth=trust", "-D", "data"])
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        control_command = [programs / "pg_ctl", "-D", "data", "-l", "log"]
        run_program([*control_command, "-o", f"{options} -k {directory}", "start"])
        try:
            yield {"host": directory, "user": user, "dbname": "postgres", "autocommit": True}
        finally:
            run_program([*control_command, "-m", "immediate", "stop"])


def _pack_vector(vector: Floats) -> bytes:
    return _HEADER + vector.astype(">f2").tobytes()


class _Vector(bytes):
    pass


def _open_connection(connection_options: dict[str, Any]) -> psycopg.Connection[Any]:
    """Open a connection that sends vectors in binary and prepares every statement."""
    connection = psycopg.connect(**connection_options, prepare_threshold=0)
    [(type_oid,)] = connection.execute("SELECT 'halfvec'::regtype::oid").fetchall()

    class Dumper(psycopg.adapt.Dumper):
        format, oid = psycopg.pq.Format.BINARY, type_oid

        def dump(self, obj: _Vector) -> bytes:
            return bytes(obj)

    connection.adapters.register_dumper(_Vector, Dumper)
    return connection


def _build_index(
    connection_options: dict[str, Any], gallery: SyntheticGallery, index_options: str
) -> tuple[float, float]:
    """Load the vectors and build the HNSW index. Return the seconds for each step."""
    with psycopg.connect(**connection_options) as connection:
        connection.execute("CREATE EXTENSION vector")
        columns = f"id bigint, embedding halfvec({DIMENSION}) STORAGE PLAIN"
        connection.execute(f"CREATE TABLE items ({columns}) WITH (parallel_workers = {CPU_COUNT})")
        start_time = time.perf_counter()
        with connection.cursor().copy("COPY items FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int8", "bytea"])
            for row in zip(gallery.ids.tolist(), map(_pack_vector, gallery.vectors), strict=True):
                copy.write_row(row)
        copy_end_time = time.perf_counter()
        connection.execute(
            f"CREATE INDEX ON items USING hnsw (embedding halfvec_ip_ops) {index_options}"
        )
        build_end_time = time.perf_counter()
        connection.execute("VACUUM ANALYZE items")
        connection.execute("CHECKPOINT")
    return copy_end_time - start_time, build_end_time - copy_end_time


@dataclass(frozen=True)
class _Pgvector:
    connection_options: dict[str, Any]
    probes: Floats
    ef_search: int

    @contextmanager
    def __call__(self) -> Iterator[Callable[[int], list[int]]]:
        query = f"SELECT id FROM items ORDER BY embedding <#> %b LIMIT {K}"
        packed_probes = [_Vector(_pack_vector(probe)) for probe in self.probes]
        with _open_connection(self.connection_options) as connection:
            connection.execute(f"SET hnsw.ef_search = {self.ef_search}")
            connection.execute("SET enable_seqscan = off")
            yield lambda probe: [
                row[0] for row in connection.execute(query, [packed_probes[probe]])
            ]


def _measure_recall(backend: _SearchBackend, ground_truth: Integers) -> float:
    with backend() as search:
        return compute_recall(map(search, range(len(ground_truth))), ground_truth)


def _run_client(
    backend: _SearchBackend, probe_count: int, seconds: float, first_index: int
) -> float:
    with backend() as search:
        start_time, query_count = time.perf_counter(), 0
        while (elapsed_seconds := time.perf_counter() - start_time) < seconds:
            search((first_index + query_count) % probe_count)
            query_count += 1
    return query_count / elapsed_seconds


def _measure_throughput(
    backend: _SearchBackend, probe_count: int, seconds: float, client_count: int
) -> float:
    with ProcessPoolExecutor(client_count, multiprocessing.get_context("fork")) as pool:
        first_indices = [probe_count * index // client_count for index in range(client_count)]
        return sum(pool.map(partial(_run_client, backend, probe_count, seconds), first_indices))


def _measure_batch_throughput(gallery: SyntheticGallery) -> float:
    with gallery.open_client() as client:
        start_time = time.perf_counter()
        for offset in range(0, len(gallery.probe_ids), 1000):
            queries = [
                {"probe": probe_id} for probe_id in gallery.probe_ids[offset : offset + 1000]
            ]
            client.request("POST", "/match/batch", {"k": K}, json={"queries": queries})
        return len(gallery.probe_ids) / (time.perf_counter() - start_time)


def main(
    programs: Annotated[Path, typer.Argument(help="The directory of initdb and pg_ctl.")],
    size: Annotated[int, typer.Option(min=1000)] = 1_000_000,
    probes: Annotated[int, typer.Option(min=10, max=10_000)] = 1000,
    seconds: Annotated[float, typer.Option(help="Duration of each throughput run.")] = 10,
    m: int = 16,
    ef_construction: int = 64,
    dataset: DatasetOption = None,
    weights: WeightsOption = None,
) -> None:
    """Both index builds start from stored vectors. reid's build time includes process startup."""
    report, statistics = Report(), measure_statistics(dataset, weights)
    print(f"{size} vectors with the statistics of {statistics.source}.")
    generator, client_counts = (
        VectorGenerator(statistics, size),
        sorted({1, CPU_COUNT, 2 * CPU_COUNT}),
    )
    with TemporaryDirectory() as directory:
        start_service = partial(run_service, REID_DATA_DIR=directory, REID_MODEL="gog")
        with start_service() as service:
            gallery = SyntheticGallery(
                service.client.base_url, generator.sample_vectors(probes).vectors, size
            )
            report.add(
                "reid: POST /vectors, s", gallery.upload_batches(generator.generate_batches(size))
            )
        shutil.rmtree(Path(directory, "indexes"), ignore_errors=True)
        ground_truth, start_time = gallery.compute_ground_truth(), time.perf_counter()
        with start_service() as service:
            gallery.url = service.client.base_url
            gallery.search([0])
            report.add("reid: build, s", reid_build_seconds := time.perf_counter() - start_time)
            wait_until_idle(service)
            report.add(
                "reid: build and the check of its recall, s", time.perf_counter() - start_time
            )
            report.add(
                "reid: recall@10",
                recall := _measure_recall(gallery.match_client, ground_truth),
                min_value=0.99,
            )
            reid_rates = [
                _measure_throughput(gallery.match_client, probes, seconds, client_count)
                for client_count in client_counts
            ]
            for client_count, rate in zip(client_counts, reid_rates, strict=True):
                report.add(f"reid: GET /match per second, {client_count} clients", rate)
            report.add(
                "reid: queries per second in POST /match/batch", _measure_batch_throughput(gallery)
            )

    with _run_postgresql(
        programs.absolute(), 256 + size * (2 * DIMENSION + 64 * m) // 10**6
    ) as connection_options:
        index_options = f"WITH (m = {m}, ef_construction = {ef_construction})"
        copy_seconds, build_seconds = _build_index(connection_options, gallery, index_options)
        report.add("pgvector: COPY, s", copy_seconds)
        report.add("pgvector: build, s", build_seconds, max_value=900)
        report.add("build speedup", build_seconds / reid_build_seconds, min_value=10)

        @cache
        def measure_recall_at(ef_search: int) -> float:
            return _measure_recall(
                _Pgvector(connection_options, gallery.probes, ef_search), ground_truth
            )

        for name, target_recall, min_speedup in (
            ("0.99", 0.99, None),
            ("reid's recall", recall, 2),
        ):
            last_index = len(_EF_SEARCH) - 1
            ef_search = _EF_SEARCH[
                bisect.bisect_left(_EF_SEARCH, target_recall, hi=last_index, key=measure_recall_at)
            ]
            report.add(
                f"pgvector, for {name}: recall@10 at ef_search {ef_search}",
                measure_recall_at(ef_search),
            )
            backend = _Pgvector(connection_options, gallery.probes, ef_search)
            rates = [
                _measure_throughput(backend, probes, seconds, client_count)
                for client_count in client_counts
            ]
            for client_count, rate in zip(client_counts, rates, strict=True):
                report.add(
                    f"pgvector: queries per second at that recall, {client_count} clients", rate
                )
            report.add(
                "throughput ratio at that recall",
                max(reid_rates) / max(rates),
                min_value=min_speedup,
            )
    report.finish()


if __name__ == "__main__":
    typer.run(main)
