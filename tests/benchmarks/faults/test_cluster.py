"""Short runs of the kill and outage scenarios, on dedicated PostgreSQL and Redis servers."""

import pytest

from benchmarks.faults.deployment import run_cluster
from benchmarks.faults.kills import KillTarget, run_kills
from benchmarks.faults.outages import OutageTrial
from benchmarks.faults.servers import INITDB, REDIS
from benchmarks.faults.workload import open_workload
from tests.support.processes import needs_proc


@needs_proc
@pytest.mark.skipif(not (INITDB and REDIS), reason="PostgreSQL and Redis are not both installed")
def test_cluster_recovers_from_kills_and_stopped_servers():
    with (
        run_cluster() as (deployment, postgresql, redis),
        open_workload(deployment, identity_count=12, seed=0) as workload,
    ):
        trial = OutageTrial(deployment, workload, seconds=0)
        trial.stop_redis(redis)
        trial.stop_postgresql(postgresql)
        outcome = run_kills(deployment, workload, [KillTarget("all", "activation")], seed=0)
    assert workload.violation_log.violations == {}
    assert outcome.jobs[0]["attempts"] > 1
    assert [job["status"] for job in outcome.jobs] == ["succeeded"] * len(outcome.jobs)
    assert len(workload.models) == 3
