"""Short runs of the fault scenarios for concurrent and killed bulk operations."""

from functools import partial

import pytest

from benchmarks.faults.bulk_operations import (
    OVERLAP_SCENARIOS,
    deploy_gateways,
    retry_until_interrupted,
)
from benchmarks.faults.deployment import DatabaseKind


@pytest.fixture(scope="module")
def fault_injector():
    with deploy_gateways(DatabaseKind.sqlite, camera_size=1200) as fault_injector:
        yield fault_injector


@pytest.mark.parametrize("name", OVERLAP_SCENARIOS)
def test_concurrent_operations_are_serialized(fault_injector, name):
    assert retry_until_interrupted(partial(fault_injector.overlap_operations, name))
    assert fault_injector.violation_log.violations == {}


@pytest.mark.parametrize(
    ("name", "should_retry"), [("gallery merge", False), ("camera merge", True)]
)
def test_another_gateway_finishes_a_killed_operation(fault_injector, name, should_retry):
    assert retry_until_interrupted(
        partial(fault_injector.kill_operation, name, should_retry=should_retry)
    )
    assert fault_injector.violation_log.violations == {}
