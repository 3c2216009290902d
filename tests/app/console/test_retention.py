"""The retention form shows a count before it erases, and sends only the edited fields."""

from playwright.sync_api import expect

from tests.app.api.routes.test_retention import backdate_images, create_hold, set_retention
from tests.support.api_calls import (
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    upload_images,
)


def test_the_count_is_shown_before_images_are_erased(console, service, api):
    image_ids = upload_images(api, *map(draw_person_jpeg, range(4)))
    backdate_images(service, image_ids[:3], 40)
    create_hold(api, image=image_ids[0])
    console.open_view("settings")
    console.click_button("Change retention")
    console.get_field("Gallery images, in days", console.dialog).fill("30")
    console.click_button("Save and apply")
    expect(console.page.get_by_role("heading", name="Erase 2 images?")).to_be_visible()
    expect(console.page.get_by_role("button", name="Cancel")).to_be_focused()
    assert assert_status(api.get("/retention"))["days"] is None
    console.submit_dialog("Erase 2 images")
    expect(console.main).to_contain_text("30 days")
    assert sorted(get_ids(list_all_items(api))) == [image_ids[0], image_ids[3]]

    console.click_button("Release")
    console.click_button("Release", console.dialog)
    expect(console.page.get_by_role("heading", name="Erase 1 image?")).to_be_visible()
    assert len(list_all_items(api, "/holds")) == 1
    console.submit_dialog("Erase 1 image")
    assert get_ids(list_all_items(api)) == [image_ids[3]]


def test_the_form_keeps_a_concurrent_change(console, api):
    set_retention(api, days=30)
    console.open_view("settings")
    console.click_button("Change retention")
    expect(console.get_field("Gallery images, in days", console.dialog)).to_have_value("30")
    set_retention(api, days=365)
    console.submit_dialog("Save and apply", {"Probes, in days": "7"})
    expect(console.main).to_contain_text("365 days")
    assert assert_status(api.get("/retention"))["probe_days"] == 7
