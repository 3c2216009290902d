"""Tests the console's upload dialog and its time filters."""

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.support.api_calls import (
    draw_person_image,
    draw_person_jpeg,
    encode_test_image,
    list_all_items,
)
from tests.support.browser import create_console

pytestmark = pytest.mark.parametrize("database", ["sqlite", "postgresql"])


def test_directory_is_stored_once_and_a_repeated_upload_adds_labels(console, api, tmp_path):
    for person, path in enumerate(("door/Ada", "hall/Bo ")):
        (tmp_path / "day" / path).mkdir(parents=True)
        (tmp_path / "day" / path / "1.jpg").write_bytes(draw_person_jpeg(person))

    def upload_directory(layout, expected_summary):
        console.select_files("Add a directory", tmp_path / "day")
        console.get_field("Read from the names", console.dialog).select_option(layout)
        console.click_button("Upload")
        expect(console.dialog).to_contain_text(expected_summary)

    def close_and_list_labels():
        console.submit_dialog("Done")
        console.wait_until_idle()
        return [(item["camera"], item["identity"]) for item in list_all_items(api)]

    console.open_view("gallery")
    upload_directory("cameras", "2 added")
    assert close_and_list_labels() == [("Ada", None), ("Bo", None)]
    upload_directory("flat", "0 added, 2 already there, 0 refused")
    assert close_and_list_labels() == [("Ada", None), ("Bo", None)]
    upload_directory("camera_person", "2 already there (2 given missing labels), 0 refused")
    assert [item["camera"] for item in list_all_items(api)] == ["Ada", "Bo"]
    console.click_button("Replace with the new labels")
    expect(console.dialog).to_contain_text("Replaced the labels of 2")
    assert close_and_list_labels() == [("door", "Ada"), ("hall", "Bo")]


def test_probes_get_capture_times_and_a_date_filter_spans_the_whole_day(browser, api):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2030:05:17 23:30:00"
    files = {
        "exif.jpg": encode_test_image(draw_person_image(), "JPEG", exif=exif),
        "plain.jpg": draw_person_jpeg(1),
    }
    with create_console(browser, api, timezone_id="Europe/Berlin") as console:
        console.open_view("gallery", **{"from": "probes"})
        console.select_files("Add probes", files)
        console.get_field("Captured", console.dialog).fill("2030-05-18")
        console.click_button("Upload")
        console.submit_dialog("Done")
        expect(console.tiles).to_have_count(2)
        assert list_all_items(api) == []
        times = [probe["captured_at"] for probe in list_all_items(api, "/probes")]
        assert times == ["2030-05-17T21:30:00Z", "2030-05-17T22:00:00Z"]

        console.get_field("Until").fill("2030-05-17")
        expect(console.tiles).to_have_count(1)
        expect(console.main).to_contain_text("Images with no time of capture are left out")
        console.get_field("Until, time of day").fill("23:00")
        expect(console.tiles).to_have_count(0)
        console.get_field("Until").fill("2030-05-18")
        expect(console.tiles).to_have_count(2)
