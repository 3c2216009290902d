"""An end-to-end workflow in one browser session."""

import csv
import re

from playwright.sync_api import expect

from tests.support.api_calls import list_all_items
from tests.support.jobs import fetch_gallery, wait_for_success
from tests.support.synthetic_cameras import CAMERAS, draw_camera_jpeg

IDENTITY_COUNT = 16


def write_crops(directory):
    """Write crops with Market-1501 filenames, in which person 0 is unlabelled."""
    directory.mkdir()
    for person in range(IDENTITY_COUNT):
        for camera in range(len(CAMERAS)):
            (directory / f"{person:04}_c{camera}s1_0.jpg").write_bytes(
                draw_camera_jpeg(person, camera)
            )
    (directory / "notes.txt").write_text("not an image")
    (directory / "Thumbs.db").write_text("clutter")
    return directory


def get_ranked_labels(console):
    console.wait_until_idle()
    return console.tiles.locator("figcaption > :first-child").all_inner_texts()


def test_import_search_label_train_activate_and_search_again(console, service, tmp_path):
    page, name = console.page, f"{console.gallery} day"
    console.open_view("search")
    console.click_button("New gallery")
    console.submit_dialog("Create", {"Name": name})
    expect(console.get_field("Current gallery", page)).to_have_value(name)
    expect(console.main).to_contain_text("This gallery has no images yet")

    console.select_files("Add a directory", write_crops(tmp_path / "crops"))
    console.click_button("Upload")
    expect(console.dialog).to_contain_text("48 added, 0 already there, 1 refused")
    expect(console.dialog).to_contain_text("crops/notes.txt: it is not a JPEG")
    console.submit_dialog("Done")
    expect(console.tiles).to_have_count(48)

    console.navigate_to("Search")
    console.select_files("Choose an image", {"probe.jpg": draw_camera_jpeg(0, 0, 1)})
    console.get_field("Taken by camera").fill("c0")
    page.keyboard.press("Tab")
    expect(console.main).to_contain_text("Searched 48 images with gog")
    assert get_ranked_labels(console)[0] == "Unlabelled"
    console.tiles.first.get_by_role("checkbox").check()
    console.click_button("Label")
    console.submit_dialog("Label", {"Identity": "Ada"})
    expect(console.tiles.first).to_contain_text("Ada")

    console.navigate_to("Gallery")
    for tile in console.tiles.filter(has_text="Unlabelled").all():
        tile.get_by_role("checkbox").check()
    console.click_button("Label")
    console.submit_dialog("Label", {"Identity": "Ada"})
    page.go_back()
    expect(console.main).to_contain_text("Searched 48 images with gog")
    initial_labels, search_url = get_ranked_labels(console), page.url
    assert initial_labels[:3] != ["Ada"] * 3  # `gog` has low accuracy across these cameras.

    console.navigate_to("Jobs")
    console.click_button("Train")
    console.get_field("Activate it afterwards", console.dialog).select_option("never")
    model = f"day-{console.gallery}"
    console.submit_dialog("Start training", {"Model name": model})
    expect(console.main).to_contain_text(f"{model} is trained, and is not active")
    expect(console.get_field("Log")).to_contain_text("Training on")
    console.click_button(f"Activate {model}")
    console.submit_dialog("Activate")
    expect(console.main).to_contain_text(f"{model} was activated")

    page.go_back()
    expect(console.main).to_contain_text(f"{model} is trained, and is now active")

    page.goto(search_url)
    expect(console.main).to_contain_text(f"Searched 48 images with {model}")
    assert get_ranked_labels(console)[:3] == ["Ada"] * 3
    with page.expect_download() as download:
        console.click_button("Export CSV")
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [row["identity"] for row in csv.DictReader(file)] == get_ranked_labels(console)

    console.navigate_to("Models")
    for evaluated_model in (model, "gog"):
        row = page.get_by_role("row").filter(
            has=page.locator(f"strong:text-is('{evaluated_model}')")
        )
        console.click_button("Evaluate", row)
        console.get_field("On which identities", console.dialog).select_option("all")
        console.submit_dialog("Start evaluation")
        expect(row).to_contain_text(re.compile(r"\d%"))
    expect(page.locator(".chart polyline")).to_have_count(2)
    expect(console.main).to_contain_text(f"{model} was measured on people it was trained on")
    console.get_field("Draw gog").uncheck()
    expect(page.locator(".chart polyline")).to_have_count(1)
    console.click_button("Go back to gog")
    console.submit_dialog("Activate")
    expect(console.main).to_contain_text(f"Go back to {model}")
    with service.connect(name) as client:
        assert fetch_gallery(client)["model"] == "gog"
        wait_for_success(client, client.post("/models/rollback"))
        console.click_button(f"Go back to {model}")
        console.submit_dialog("Activate")
        expect(console.notices).to_contain_text("The active model changed")
        expect(console.main).to_contain_text("Go back to gog")
        assert fetch_gallery(client)["model"] == model
        assert {image["camera"] for image in list_all_items(client, identity="Ada")} == {
            "c0",
            "c1",
            "c2",
        }
