"""Short runs of the decompression bombs and the fuzzer. Only the benchmark checks time limits."""

import pytest
from schemathesis import GenerationMode

from app.settings import MEGABYTE
from benchmarks.faults import bombs, fuzzing
from benchmarks.faults.deployment import run_deployment
from tests.support.processes import needs_proc


@pytest.fixture(scope="module")
def deployment():
    limits = dict.fromkeys(("REID_MAX_REQUEST_BYTES", "REID_MAX_VIDEO_BYTES"), 8 * MEGABYTE)
    with run_deployment(**fuzzing.VARIABLES, **limits) as deployment:
        yield deployment


@needs_proc
@pytest.mark.parametrize("send_bombs", bombs.SENDERS)
def test_decompression_bombs_are_rejected_under_a_memory_limit(deployment, send_bombs):
    with bombs.limit_gateway_memory(deployment):
        outcomes = list(send_bombs(deployment))
    assert len(outcomes) >= 3
    assert [outcome for outcome in outcomes if not outcome.is_rejected] == []


def test_no_generated_request_causes_a_server_error(deployment):
    fuzzer = fuzzing.Fuzzer(deployment, seed=0)
    fuzzer.fuzz_operations({GenerationMode.POSITIVE: 2})
    assert fuzzer.failures == []
    assert len(fuzzer.unsuccessful_operations) < len(fuzzer.statuses) / 2
