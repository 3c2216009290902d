"""Tests the console's gallery and identity views."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.api_calls import assert_status, draw_person_jpeg, list_all_items, upload_images
from tests.support.browser import create_console

NAMES = ["<img src=x onerror=alert(1)>", "=cmd()", "a/b?#%&c=d", "..", "王 芳"]


def count_images_by_identity(api):
    return {item["name"]: item["images"] for item in list_all_items(api, "/identities")}


def test_names_are_escaped_in_pages_urls_and_exports(browser, service):
    assert_status(service.client.post("/galleries", json={"name": NAMES[2]}), 201)
    with service.connect(NAMES[2]) as api, create_console(browser, api) as console:
        upload_images(api, *map(draw_person_jpeg, range(len(NAMES))), identity=NAMES, camera=NAMES)
        page = console.page
        console.open_view("gallery")
        with page.expect_download() as download:
            page.get_by_role("link", name="Export labels").click()
        with download.value.path().open(encoding="utf-8-sig") as file:
            assert [row["identity"] for row in csv.DictReader(file)][:2] == [NAMES[0], "'=cmd()"]
        for name in NAMES:
            page.get_by_role("link", name=name, exact=True).click()
            expect(page.get_by_role("heading", level=1)).to_have_text(name)
            expect(console.tiles).to_have_count(1)
            page.go_back()
        console.open_view("identity", name="..")
        console.click_button("Rename")
        console.submit_dialog("Rename", {"New name": "."})
        expect(page.get_by_role("heading", level=1)).to_have_text(".")
        page.reload()
        console.click_button("Erase identity")
        console.submit_dialog("Erase")
        assert count_images_by_identity(api).keys() == set(NAMES) - {".."}


def test_identities_are_split_merged_and_put_on_hold(console, api):
    times = [f"2030-05-17T09:{minute:02}:00Z" for minute in (0, 10, 40, 50)]
    labels = {"identity": ["Ada"] * 3 + ["Bo"], "camera": ["door", "hall", "door", "hall"]}
    image_ids = upload_images(api, *map(draw_person_jpeg, range(4)), captured_at=times, **labels)
    page = console.page
    console.open_view("identity", name="Ada")
    door_buttons, hall_button = (
        camera_row.get_by_role("button") for camera_row in page.locator(".lane").all()
    )
    first_x, last_x, middle_x = (
        item.bounding_box()["x"] for item in (*door_buttons.all(), hall_button)
    )
    assert (middle_x - first_x) / (last_x - first_x) == pytest.approx(0.25, abs=0.01)

    console.get_field(f"Select image {image_ids[2]}").check()
    console.click_button("Split off")
    console.submit_dialog("Split", {"They show": "Cy"})
    assert count_images_by_identity(api) == {"Ada": 2, "Bo": 1, "Cy": 1}
    console.click_button("Rename")
    console.get_field("New name", console.dialog).fill("Bo")
    page.keyboard.press("Enter")
    expect(console.dialog).to_contain_text("Someone is named Bo already")
    console.submit_dialog("Cancel")
    console.click_button("Merge")
    console.submit_dialog("Merge", {"Into the identity": "Bo"})
    assert count_images_by_identity(api) == {"Bo": 3, "Cy": 1}

    console.navigate_to("Identities")
    console.get_field("Select Cy").check()
    console.get_field("Name begins with").fill("Bo")
    expect(console.tiles).to_have_count(1)
    console.get_field("Select Bo").check()
    console.click_button("Merge")
    console.submit_dialog("Merge")
    assert count_images_by_identity(api) == {"Cy": 4}

    console.open_view("identity", name="Cy")
    console.click_button("Hold")
    console.submit_dialog("Hold", {"Reason": "case 7"})
    expect(console.main).to_contain_text("On hold")
    console.click_button("Erase identity")
    console.click_button("Erase", console.dialog)
    expect(console.dialog).to_contain_text("A hold keeps 4 images")
    console.submit_dialog("Cancel")
    console.navigate_to("Settings")
    expect(console.get_field("Holds")).to_contain_text("case 7")
    console.click_button("Release")
    console.submit_dialog("Release")
    console.click_button("Change retention")
    console.submit_dialog("Save and apply", {"Gallery images, in days": "30"})
    expect(console.main).to_contain_text("30 days")
    assert list_all_items(api, "/holds") == []
    assert assert_status(api.get("/retention"))["probe_days"] is None


def test_images_are_paged_selected_labelled_edited_and_erased(console, api):
    cameras = ["door"] * 120 + ["hall"] * 5
    external_ids = list(map(str, range(125)))
    image_ids = upload_images(
        api, *[draw_person_jpeg()] * 125, camera=cameras, external_id=external_ids
    )
    page = console.page
    console.open_view("gallery", order="oldest")
    expect(console.tiles).to_have_count(120)
    console.get_field(f"Select image {image_ids[0]}").check()
    console.click_button("Next page")
    console.get_field(f"Select image {image_ids[120]}").check()
    console.get_field(f"Select image {image_ids[122]}").click(modifiers=["Shift"])
    console.click_button("Label")
    console.submit_dialog("Label", {"Identity": "Ada"})
    assert [item["id"] for item in list_all_items(api, identity="Ada")] == [
        image_ids[0],
        *image_ids[120:123],
    ]
    expect(console.tiles.filter(has_text="Ada")).to_have_count(3)
    console.click_button("Undo")
    expect(console.tiles.filter(has_text="Ada")).to_have_count(0)
    assert count_images_by_identity(api) == {}
    console.click_button("Previous page")
    expect(console.tiles).to_have_count(120)

    console.tiles.last.get_by_role("button").click()
    console.dialog.get_by_role("link", name="Compare").click()
    expect(console.get_field("First image")).to_contain_text("door")
    page.go_back()
    expect(console.tiles.last).to_be_in_viewport()

    console.get_field("Only camera").fill("hall")
    page.keyboard.press("Enter")
    expect(console.tiles).to_have_count(5)
    console.tiles.first.get_by_role("button").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    console.submit_dialog("Save", {"Camera": "yard"})
    assert [item["id"] for item in list_all_items(api, camera="yard")] == [image_ids[121]]
    expect(console.tiles).to_have_count(4)
    console.click_button("Select this page")
    console.click_button("Erase")
    console.submit_dialog("Erase")
    expect(console.main).to_contain_text("121 images")
    assert list_all_items(api, camera="hall") == []


def test_an_image_without_a_crop_has_a_placeholder(console, api):
    [vector] = [
        item["vector"]
        for item in assert_status(api.post("/embed", files={"files": draw_person_jpeg()}))["items"]
    ]
    api.post("/vectors", json={"model": "gog", "items": [{"vector": vector}]}).raise_for_status()
    console.open_view("gallery")
    expect(console.tiles).to_contain_text("No picture")
    console.consume_http_errors(404)
