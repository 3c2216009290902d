"""Tests the console's search and comparison views."""

import re

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.support.api_calls import (
    assert_status,
    draw_person_image,
    draw_person_jpeg,
    encode_test_image,
    get_match_response,
    list_all_items,
    upload_images,
)

DISPATCH_FILE_EVENT_SCRIPT = """(target, [type, bytes]) => {
  const files = new DataTransfer();
  files.items.add(new File([new Uint8Array(bytes)], "image.jpg"));
  const EventType = type === "paste" ? ClipboardEvent : DragEvent;
  const options = { bubbles: true, clipboardData: files, dataTransfer: files };
  target.dispatchEvent(new EventType(type, options));
}"""


def populate_gallery(api, identity_count):
    samples = [(person, camera) for person in range(identity_count) for camera in range(3)]
    return upload_images(
        api,
        *(draw_person_jpeg(*item) for item in samples),
        identity=[f"person-{person}" for person, _ in samples],
        camera=[f"camera-{camera}" for _, camera in samples],
    )


def create_rotated_frame(file_format):
    """Return a frame that is 2400 x 1200 upright, with person 2 at (1500, 300) and person 1."""
    frame = Image.new("RGB", (2400, 1200), "grey")
    frame.paste(draw_person_image(2).resize((300, 600)), (1500, 300))
    frame.paste(draw_person_image(1).resize((300, 600)), (300, 300))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_test_image(frame.transpose(Image.Transpose.ROTATE_90), file_format, exif=exif)


def test_a_drawn_box_is_in_pixels_of_the_upright_frame(console, api):
    populate_gallery(api, 4)
    console.open_view("search")
    console.select_files(
        "Choose an image", {"frame": create_rotated_frame("TIFF")}
    )  # Chromium cannot render TIFF.
    expect(console.main).to_contain_text("Searched 12 images")
    bounds, mouse = console.page.locator(".frame").bounding_box(), console.page.mouse
    scale = bounds["width"] / 2400
    assert bounds["height"] == pytest.approx(1200 * scale, abs=1)
    mouse.move(bounds["x"] + 1800 * scale, bounds["y"] + 900 * scale)
    mouse.down()
    mouse.move(bounds["x"] + 1500 * scale, bounds["y"] + 300 * scale)
    mouse.up()
    console.wait_until_idle()
    expect(console.tiles.first).to_contain_text("person-2")

    console.click_button("Save probe")
    expect(console.page).to_have_url(re.compile(r"probe=\d+"))
    [probe] = list_all_items(api, "/probes")
    assert probe["box"] == pytest.approx([1500, 300, 300, 600], abs=2 / scale)
    console.page.reload()
    expect(console.tiles.first).to_contain_text("person-2")


def test_decision_and_options_match_the_api_and_persist_across_navigation(console, api):
    image_id, *_ = populate_gallery(api, 40)
    page, decision_panel = console.page, console.page.locator(".verdict")

    def assert_results_shown(**query):
        response = get_match_response(api, image=image_id, k=24, **query)
        console.wait_until_idle()
        alt_texts = [item.get_attribute("alt") for item in console.tiles.locator("img").all()]
        assert alt_texts == [f"Image {item['id']}" for item in response["matches"]]
        expect(decision_panel).to_contain_text(f"a score of {response['threshold']:.3f}")
        accepted_count = sum(item["accepted"] for item in response["matches"])
        expect(page.locator(".accepted")).to_have_count(accepted_count)

    console.open_view("search", image=image_id)
    assert_results_shown()
    expect(decision_panel).to_contain_text("Match: person-0")
    console.get_field("False-match rate").select_option("0.1")
    console.get_field("Re-rank").check()
    page.get_by_text("Filters").click()
    console.get_field("Not camera").fill("camera-1")
    page.keyboard.press("Enter")
    assert_results_shown(false_match_rate=0.1, rerank="manifold", exclude_camera="camera-1")
    page.reload()
    assert_results_shown(false_match_rate=0.1, rerank="manifold", exclude_camera="camera-1")
    page.go_back()
    expect(console.get_field("Not camera")).to_have_value("")
    assert_results_shown(false_match_rate=0.1, rerank="manifold")

    console.open_view("search", **{"from": "camera-0"})
    console.main.evaluate(DISPATCH_FILE_EVENT_SCRIPT, ["paste", list(draw_person_jpeg(99))])
    expect(decision_panel).to_contain_text("Unknown")
    console.get_field("Taken by camera").fill("a new one")
    page.keyboard.press("Enter")
    expect(decision_panel).to_contain_text("No decision")

    console.open_view("compare", a_image=image_id, b_image=image_id + 1)
    score = assert_status(api.post("/verify", params={"image": [image_id, image_id + 1]}))["score"]
    expect(decision_panel).to_contain_text(f"The same person, with a score of {score:.3f}")
    console.get_field("Second image").evaluate(
        DISPATCH_FILE_EVENT_SCRIPT, ["drop", list(draw_person_jpeg(99, 1))]
    )
    console.get_field("Taken by camera").fill("camera-1")
    page.keyboard.press("Enter")
    expect(decision_panel).to_contain_text("Not a match")


def test_error_names_the_non_image_file(console, api):
    upload_images(api, draw_person_jpeg())
    console.open_view("search")
    console.select_files("Choose an image", {"notes.jpg": b"words"})
    expect(console.notices).to_contain_text("notes.jpg: it is not a JPEG")
    console.consume_http_errors(422)
