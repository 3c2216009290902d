"""Tests the console's video upload, its player, and the people detected in a frame."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from models.scenes import SCENE_SIZE, draw_scene
from tests.support.api_calls import encode_test_image, list_all_items
from tests.support.jobs import wait_for_job
from tests.support.videos import TWO_WALKS, encode_video


def test_video_is_uploaded_searched_by_a_click_and_played(console, api, tmp_path):
    page, path = console.page, encode_video(tmp_path / "<b>door.webm", codec="libvpx-vp9")
    console.open_view("gallery")
    console.select_files("Add videos", path)
    console.submit_dialog("Upload", {"Camera": "gate"})
    wait_for_job(api, list_all_items(api, "/jobs")[-1])
    expect(console.main).to_contain_text("Found 2 tracks")
    assert {record["camera"] for record in list_all_items(api)} == {"gate"}

    console.navigate_to("Search")
    frame = encode_test_image(Image.fromarray(draw_scene(TWO_WALKS, 2)))
    console.select_files("Choose an image", {"frame.png": frame})
    expect(console.main).to_contain_text("Found 2 people")
    console.click_button("Person 2")
    expect(console.get_field("Box")).not_to_have_value("")
    is_lower_person = int(console.get_field("Box").input_value().split(",")[1]) > SCENE_SIZE[1] / 3
    console.wait_until_idle()

    console.tiles.first.get_by_role("button").click()
    expect(console.dialog).to_contain_text("in <b>door.webm")
    image_id = console.dialog.get_by_role("heading").inner_text().split()[-1]
    metadata = api.get(f"/gallery/{image_id}").json()["metadata"]
    assert (metadata["box"][1] > SCENE_SIZE[1] / 3) == is_lower_person
    console.click_button("Play from the video")
    outline, video = page.locator(".player .person-box"), page.locator(".player video")
    expect(outline).to_be_visible()
    offset_seconds = video.evaluate("video => video.currentTime")
    assert offset_seconds == pytest.approx(metadata["offset_seconds"], abs=0.01)
    bounds, box = video.bounding_box(), outline.bounding_box()
    box_origin = [(box[axis] - bounds[axis]) * SCENE_SIZE[0] / bounds["width"] for axis in "xy"]
    assert box_origin == pytest.approx(metadata["box"][:2], abs=1.5)
