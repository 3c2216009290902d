"""Tests manual merges, splits and erasure in the People and Person views."""

from playwright.sync_api import expect

from app.database.galleries import lock_gallery
from app.database.people import assign_tracks, create_people
from tests.support.api_calls import draw_person_jpeg, list_all_items, upload_images
from tests.support.stores import open_database
from tests.support.vector_gallery import format_time


def create_two_people(console, service, api):
    """Return the ids of two people and of three tracks, of which the last is unlinked."""
    for index, camera in enumerate(["door", "<b>hall</b>", "till"]):
        files = [draw_person_jpeg(0, index, shot) for shot in range(2)]
        times = [format_time(20 * index), format_time(20 * index + 30)]
        upload_images(api, *files, camera=camera, track="1", captured_at=times)
    track_ids = [track["id"] for track in list_all_items(api, "/tracks")]
    with open_database(service.variables) as database, database.write() as connection:
        gallery_row = lock_gallery(connection, console.gallery)
        first_person_id, second_person_id = create_people(connection, 2)
        assign_tracks(
            connection, gallery_row, {track_ids[0]: first_person_id, track_ids[1]: second_person_id}
        )
    return first_person_id, second_person_id, track_ids


def merge_records(console, *names):
    console.open_view("people")
    for name in names:
        console.get_field(f"Select {name}").check()
    console.click_button("Merge")
    console.submit_dialog("Merge")


def test_a_merge_is_undone(console, service, api):
    first_person_id, second_person_id, track_ids = create_two_people(console, service, api)
    merge_records(
        console, f"person {first_person_id}", f"person {second_person_id}", f"track {track_ids[2]}"
    )
    cards = console.main.get_by_role("article")
    expect(cards).to_have_count(1)
    console.click_button("Undo")
    expect(cards).to_have_count(3)
    person_ids = [track["person_id"] for track in list_all_items(api, "/tracks")]
    assert (person_ids[0], len({*person_ids} - {None})) == (first_person_id, 3)


def test_people_are_merged_named_split_and_erased(console, service, api):
    first_person_id, second_person_id, track_ids = create_two_people(console, service, api)
    merge_records(
        console, f"person {first_person_id}", f"person {second_person_id}", f"track {track_ids[2]}"
    )
    card = console.main.get_by_role("article")
    expect(card).to_have_count(1)
    expect(card).to_contain_text("70 s in view · 3 tracks")
    expect(card).to_contain_text("door → <b>hall</b> → till")

    card.get_by_role("link", name=f"Person {first_person_id}").click()
    console.get_field(f"Select track {track_ids[2]}").check()
    console.click_button("Split off")
    console.submit_dialog("Split")
    expect(console.tiles).to_have_count(2)
    console.click_button("Name")
    console.submit_dialog("Save", {"Identity": "ann"})
    expect(console.page.get_by_role("heading", level=1)).to_have_text("ann")
    assert [item["identity"] for item in list_all_items(api)] == ["ann"] * 4 + [None] * 2

    api.post(
        "/people/merge", json={"into": first_person_id, "sources": [second_person_id + 1]}
    ).raise_for_status()
    console.click_button("Erase person")
    console.click_button("Erase", console.dialog)
    expect(console.notices).to_contain_text("changed after this page was loaded")
    expect(console.tiles).to_have_count(3)
    console.click_button("Erase person")
    console.submit_dialog("Erase")
    assert list_all_items(api) == []
