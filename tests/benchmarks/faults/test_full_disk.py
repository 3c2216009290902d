import pytest

from benchmarks.faults import outages
from benchmarks.faults.servers import mount_small_disk


@pytest.fixture(scope="module", autouse=True)
def _require_mount_permission():
    try:
        with mount_small_disk(1):
            pass
    except (PermissionError, FileNotFoundError) as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("run_scenario", [outages.run_full_sqlite, outages.run_full_data_directory])
@pytest.mark.slow_with(run_scenario=outages.run_full_data_directory)
def test_full_disk_is_reported_and_the_service_recovers(run_scenario):
    assert run_scenario(seconds=0).workload.violation_log.violations == {}
