"""Tests the console's pair review and identity suggestion views."""

import pytest
from playwright.sync_api import expect

from tests.support.api_calls import draw_person_jpeg, list_all_items, upload_images


def populate_gallery(api):
    samples = [(person, camera) for person in range(10) for camera in range(4)]
    upload_images(
        api,
        *(draw_person_jpeg(*item) for item in samples),
        camera=[str(camera) for _, camera in samples],
    )


def test_pairs_are_answered_and_undone_by_keyboard(console, api):
    populate_gallery(api)
    console.open_view("review")
    thumbnails, expected_answers = console.page.locator(".pair img"), []

    def get_pair_ids():
        return {int(item.get_attribute("alt").split()[1]) for item in thumbnails.all()}

    def press_key(key, answer_count):
        console.page.keyboard.press(key)
        expect(console.main.get_by_role("status")).to_contain_text(f"{answer_count} answer")
        console.wait_until_idle()

    for key, answer in zip("sdu", ("same", "different", "unsure"), strict=True):
        expected_answers.append((get_pair_ids(), answer))
        press_key(key, len(expected_answers))
    press_key("z", 2)
    assert get_pair_ids() == expected_answers.pop()[0]
    stored_answers = list_all_items(api, "/review/answers")
    assert [
        ({item["first"], item["second"]}, item["answer"]) for item in stored_answers
    ] == expected_answers


@pytest.mark.slow
def test_suggestions_are_generated_edited_accepted_and_rejected(console, api):
    populate_gallery(api)
    console.open_view("suggestions")
    console.click_button("Find suggestions")
    expect(console.notices).to_contain_text("Found")
    accepted_suggestion, rejected_suggestion, *other_suggestions = list_all_items(
        api, "/suggestions"
    )
    card = console.get_field(f"Suggestion {accepted_suggestion['id']}")
    console.get_field(f"Include image {accepted_suggestion['images'][0]}").uncheck()
    console.get_field("Name", card).fill("Ada")
    console.page.keyboard.press("Enter")
    console.click_button("Reject", console.get_field(f"Suggestion {rejected_suggestion['id']}"))
    expect(console.page.locator("article:not(.resolved)")).to_have_count(len(other_suggestions))
    assert {item["id"] for item in list_all_items(api) if item["identity"]} == set(
        accepted_suggestion["images"][1:]
    )
    assert [item["id"] for item in list_all_items(api, "/suggestions")] == [
        item["id"] for item in other_suggestions
    ]
