"""Tests clicks during an action in flight, stale state and undo."""

import csv

import pytest
from playwright.sync_api import expect

from app.services.context import open_context
from app.services.review.suggestions import SuggestedCluster, replace_suggestions
from tests.support.api_calls import assert_status, draw_person_jpeg, list_all_items, upload_images
from tests.support.stores import build_settings

pytestmark = pytest.mark.parametrize("database", ["sqlite", "postgresql"])

# Blocks each POST until `releaseRequests` is called.
BLOCK_REQUESTS_SCRIPT = """() => {
  const [send, { promise, resolve }] = [fetch, Promise.withResolvers()];
  window.releaseRequests = resolve;
  window.fetch = async (url, options) => {
    if (options.method === "POST") await promise;
    return send(url, options);
  };
}"""


def list_identities(api):
    return [item["identity"] for item in list_all_items(api)]


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_during_reload(console, name):
    """Press the mouse button on `name`, and release it after the blur-triggered reload."""
    console.page.mouse.move(*get_center(console.main.get_by_text(name, exact=True)))
    console.page.mouse.down()
    console.wait_until_idle()
    console.page.mouse.up()


def test_repeated_clicks_reject_one_suggestion_and_resolutions_are_undone(console, api, service):
    image_ids = upload_images(api, *map(draw_person_jpeg, range(4)))
    clusters = [SuggestedCluster(ids, 1, None) for ids in (image_ids[:2], image_ids[2:])]
    with open_context(build_settings(service.variables)) as context:
        replace_suggestions(context, context.get_gallery(console.gallery), clusters)
    suggestions = list_all_items(api, "/suggestions")
    console.open_view("suggestions")
    card, mouse = console.page.get_by_role("article").first, console.page.mouse
    position = get_center(card.get_by_role("button", name="Reject"))
    mouse.dblclick(*position, delay=60)
    expect(card).to_contain_text("Rejected.")
    mouse.click(*position)
    console.wait_until_idle()
    assert list_all_items(api, "/suggestions") == suggestions[1:]
    console.click_button("Undo", card)

    console.get_field("Name", card).fill("   ")
    console.click_button("Accept", card)
    expect(card).to_contain_text("cannot be only spaces")
    console.get_field("Name", card).fill(" Carl  Jr ")
    console.click_button("Accept", card)
    expect(card).to_contain_text("Labelled 2 images")
    assert list_identities(api) == ["Carl Jr", "Carl Jr", None, None]
    console.click_button("Undo", card)
    expect(card.get_by_role("button", name="Accept")).to_be_enabled()
    assert list_all_items(api, "/suggestions") == suggestions


def test_review_buttons_do_not_move_undo_is_queued_and_no_answer_is_overwritten(console, api):
    samples = [(person, camera) for person in range(6) for camera in range(2)]
    upload_images(api, *(draw_person_jpeg(*item) for item in samples), camera=["a", "b"] * 6)
    console.open_view("review")
    page, status = console.page, console.main.get_by_role("status").last
    same_button = page.get_by_role("button", name="Same")
    position = get_center(same_button)
    page.mouse.dblclick(*position, delay=60)
    expect(status).to_contain_text("1 answer")
    console.wait_until_idle()
    assert get_center(same_button) == position

    page.evaluate(BLOCK_REQUESTS_SCRIPT)
    for key in "duzz":
        page.keyboard.press(key)
    page.evaluate("releaseRequests()")
    expect(status).to_be_empty()
    console.wait_until_idle()
    assert list_all_items(api, "/review/answers") == []

    first_image_id, second_image_id = (
        int(thumbnail.get_attribute("alt").split()[1])
        for thumbnail in page.locator(".pair img").all()
    )
    body = {"first": first_image_id, "second": second_image_id, "answer": "same"}
    stored_answer = assert_status(api.post("/review/answers", json=body), 201)
    page.keyboard.press("d")
    expect(console.notices).to_contain_text("have the answer 'same' already")
    assert list_all_items(api, "/review/answers") == [stored_answer]
    console.consume_http_errors(412)


def test_first_click_after_typing_exports_and_saves_with_the_typed_value(console, api):
    upload_images(api, *map(draw_person_jpeg, range(3)), camera=["door", "door", "hall"])
    console.open_view("search")
    console.select_files("Choose an image", {"probe.jpg": draw_person_jpeg(0, 1)})
    expect(console.tiles).to_have_count(3)
    console.page.get_by_text("Filters").click()
    console.get_field("Only camera").fill("hall ")
    with console.page.expect_download() as download:
        click_during_reload(console, "Export CSV")
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [row["camera"] for row in csv.DictReader(file)] == ["hall"]
    console.get_field("Taken by camera").fill("yard")
    click_during_reload(console, "Save probe")
    expect(console.notices).to_contain_text("Saved as probe")
    assert [probe["camera"] for probe in list_all_items(api, "/probes")] == ["yard"]


def test_stale_labels_are_not_overwritten_and_undo_updates_the_view(console, api):
    first_image_id, second_image_id = upload_images(api, *map(draw_person_jpeg, range(2)))
    page = console.page
    console.open_view("gallery")
    assert_status(api.patch(f"/gallery/{second_image_id}", json={"identity": "Bo"}))
    console.click_button("Select this page")
    console.click_button("Label")
    console.submit_dialog("Label", {"Identity": "Ada"})
    expect(console.notices).to_contain_text("The labels of 1 image changed")
    expect(console.tiles.first).to_contain_text("Bo")
    assert list_identities(api) == ["Ada", "Bo"]
    console.consume_http_errors(412)

    console.open_view("identity", name="Ada")
    console.click_button("Merge")
    console.submit_dialog("Merge", {"Into the identity": "Bo"})
    expect(console.tiles).to_have_count(2)
    page.keyboard.press("Control+z")
    expect(page.get_by_role("heading", level=1)).to_have_text("Ada")
    assert list_identities(api) == ["Ada", "Bo"]
    page.keyboard.press("Control+z")
    expect(console.main).to_contain_text("Nobody has this name")
    assert list_identities(api) == [None, "Bo"]

    console.open_view("identity", name="Bo")
    assert_status(api.patch(f"/gallery/{first_image_id}", json={"identity": "Bo"}))
    console.click_button("Erase identity")
    console.submit_dialog("Erase")
    expect(console.notices).to_contain_text("The images of Bo changed")
    expect(console.tiles).to_have_count(2)


def test_selecting_from_the_gallery_keeps_the_other_compared_image(console, api):
    upload_images(api, draw_person_jpeg())
    console.open_view("compare")
    files = {"first.jpg": draw_person_jpeg(0, 1)}
    console.select_files("Choose an image", files, console.get_field("First image"))
    console.click_button("Pick one from the gallery", console.get_field("Second image"))
    console.tiles.get_by_role("button").click()
    expect(console.page.locator(".verdict")).to_contain_text("with a score of")
