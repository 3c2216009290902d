"""Tests the console's travel times and comparison review, on one trained model."""

import pytest
from playwright.sync_api import expect

from tests.support.jobs import fetch_gallery, wait_for_success, wait_until
from tests.support.travel import upload_walks


@pytest.mark.slow
def test_a_review_from_the_job_page_activates_a_model_with_travel_times(console, api):
    samples = upload_walks(api, range(20))
    job = wait_for_success(api, api.post("/train", json={"extractors": ["gog"]}))
    model = job["result"]["model"]
    console.open_view("travel")
    expect(console.main).to_contain_text("No travel times yet")
    console.open_view("job", id=job["id"])
    expect(console.main).to_contain_text("gog serves now.")
    console.main.get_by_role("link", name="Review the differences").click()
    thumbnails, answer_count = console.page.locator(".pair img"), 0
    expect(thumbnails).to_have_count(2)
    while pair_ids := [int(item.get_attribute("alt").split()[1]) for item in thumbnails.all()]:
        console.page.keyboard.press(
            "s" if samples[pair_ids[0]][0] == samples[pair_ids[1]][0] else "d"
        )
        answer_count += 1
        expect(console.main.get_by_role("status")).to_contain_text(f"{answer_count} answer")
        console.wait_until_idle()
    expect(console.main).to_contain_text(f"{model} won")
    wait_until(lambda: fetch_gallery(api)["model"] == model)
    console.open_view("job", id=job["id"])
    expect(console.main).to_contain_text(f"{model} serves now.")

    console.open_view("search", image=min(samples), rerank="manifold")
    with console.page.expect_request(
        lambda request: "spatiotemporal" in request.url
    ) as request_info:
        console.get_field("Use travel times").check()
    assert "rerank=manifold" in request_info.value.url

    console.open_view("travel")
    expect(console.page.locator(".transitions .route")).to_have_count(2)
    console.main.get_by_role("link", name="Routes of door").locator("circle").click()
    expect(console.page.locator(".transitions .route")).to_have_count(1)
    expect(console.main.get_by_role("row").last).to_contain_text("doorhall")

    wait_for_success(api, api.post("/models/lomo/activate"))
    console.open_view("job", id=job["id"])
    expect(console.main.get_by_role("link", name="Compare with lomo")).to_be_visible()
