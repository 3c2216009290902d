"""Tests `reid demo`."""

import re
import signal

from tests.support.api_calls import assert_status, list_all_items
from tests.support.service import run_service


def test_the_demo_prints_correct_matches_serves_and_cleans_up(tmp_path):
    data_directory, temporary_directory = tmp_path / "data", tmp_path / "temporary"
    temporary_directory.mkdir()
    with run_service(
        "demo", REID_MODEL="gog", REID_DATA_DIR=data_directory, TMPDIR=temporary_directory
    ) as service:
        matches = re.findall(r"Probe \d+: (figure-\d+).*?(figure-\d+)", service.log, re.DOTALL)
        assert len(matches) == 3
        assert all(expected_identity == top_identity for expected_identity, top_identity in matches)
        suggested_url = re.search(r"curl '(\S+)'", service.log)[1]
        assert (
            assert_status(service.client.get(suggested_url))["matches"][0]["identity"]
            == matches[0][0]
        )
        assert len(list_all_items(service.client, "/cameras")) == 4
        assert f"Open the console:  {service.client.base_url}/#/search?probe=" in service.log
        assert None in {image["identity"] for image in list_all_items(service.client)}
        assert {job["kind"] for job in list_all_items(service.client, "/jobs")} == {
            "suggest",
            "evaluate",
            "video",
            "link",
        }
        person_records = list_all_items(service.client, "/people", gallery="footage")
        assert sorted(len(person["cameras"]) for person in person_records) == [1, 2, 3, 3, 3, 3]
        assert "People in the footage" in service.log
        service.process.send_signal(signal.SIGINT)
        service.process.wait(60)
        assert "Traceback" not in service.log
    assert list(temporary_directory.iterdir()) == []
    assert list(data_directory.rglob("*.db")) == []
