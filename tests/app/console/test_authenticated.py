"""Tests the console with authentication. The service has no worker, so its jobs stay queued."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from app.auth.api_keys import KeyRequest, create_key, revoke_key
from app.database.jobs import append_log_line, update_job
from app.services.jobs.sample_sheets import store_samples
from tests.support.api_calls import assert_status, draw_person_image, draw_person_jpeg
from tests.support.browser import create_console
from tests.support.service import run_service
from tests.support.stores import create_store, open_database
from tests.support.synthetic_cameras import populate_gallery

VIEWS = [
    *("Search", "Compare", "Gallery", "People", "Identities", "Travel times", "Review"),
    *("Suggestions", "Jobs", "Models", "Settings", "Audit log"),
]
FIND_UNLABELLED_CONTROLS_SCRIPT = """() => [
  ...document.querySelectorAll("input:not([type=hidden]), select, button, a, img")]
  .filter((element) => !(element.labels?.length || element.ariaLabel || element.textContent.trim()
    || element.matches("[alt], :has(img[alt])"))).map((element) => element.outerHTML)"""


@pytest.fixture(scope="module")
def deployment(browser, tmp_path_factory):
    with (
        create_store("sqlite", tmp_path_factory.mktemp("keyed")) as store,
        open_database(store) as database,
    ):
        database.migrate_schema()

        def create_api_key(role, *galleries):
            return create_key(database, KeyRequest(name=role, role=role, galleries=galleries)).key

        keys = {"admin": create_api_key("admin")}
        with (
            run_service(key=keys["admin"], REID_LOCAL_WORKER=False, **store) as service,
            service.create_gallery() as api,
        ):
            keys["read"] = create_api_key("read", api.params["gallery"])

            @contextmanager
            def open_console(role, **options):
                with create_console(browser, api, **options) as console:
                    console.open_view("search")
                    console.sign_in(keys[role])
                    expect(console.page.get_by_role("heading", level=1)).to_have_text("Search")
                    console.consume_http_errors(401)
                    yield console

            image_id = min(populate_gallery(api, range(4)))
            yield SimpleNamespace(
                api=api, database=database, open_console=open_console, keys=keys, image_id=image_id
            )


def test_read_only_key_opens_its_gallery_searches_and_gets_permission_errors(deployment):
    with deployment.open_console("read") as console:
        page = console.page
        page.goto(console.origin)
        expect(console.get_field("Current gallery", page)).to_have_value(console.gallery)
        expect(page.get_by_role("banner")).to_contain_text("Read-only key")
        console.select_files("Choose an image", {"probe.jpg": draw_person_jpeg()})
        console.tiles.first.get_by_role("checkbox").check()
        console.click_button("Label")
        expect(console.notices).to_contain_text("read-only. This needs a key with the role write")
        console.click_button("Clear selection")
        console.tiles.first.get_by_role("button").click()
        console.click_button("Save")
        expect(console.dialog).to_contain_text("read-only. This needs a key with the role write")
        console.open_view("audit")
        expect(console.main).to_contain_text("This needs a key with the role admin")
        console.open_view("gallery", gallery="default")
        expect(console.main).to_contain_text("your key is not for it")

    with deployment.open_console("admin") as console:
        console.open_view("audit", key="read", action="search")
        expect(console.get_field("Entries")).to_contain_text("Search with an uploaded image")
        expect(console.get_field("Entries")).to_contain_text("Searched: 12")
        console.open_view("audit")
        sign_in_row = console.page.get_by_role("row").filter(has_text="Sign in").first
        expect(sign_in_row).to_contain_text("Service-wide")


def test_session_expiry_preserves_input_and_sign_out_applies_to_every_tab(deployment):
    request = KeyRequest(name="front desk", role="write")
    deployment.keys["write"] = create_key(deployment.database, request).key
    with deployment.open_console("write") as console:
        page = console.page
        expect(page.get_by_role("banner")).to_contain_text("front desk")
        assert "reid_" not in page.evaluate("document.cookie + JSON.stringify(localStorage)")
        console.open_view("gallery")
        console.tiles.first.get_by_role("checkbox").check()
        console.click_button("Label")
        revoke_key(deployment.database, name=request.name)
        console.get_field("Identity", console.dialog).fill("Ada")
        console.sign_in(deployment.keys["write"])
        expect(console.dialog).to_contain_text("This key is unknown or revoked")
        console.sign_in(create_key(deployment.database, request).key)
        expect(page.get_by_role("dialog")).to_have_count(1)
        console.submit_dialog("Label")
        expect(console.tiles.first).to_contain_text("Ada")

        other_page = page.context.new_page()
        other_page.goto(page.url)
        other_page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in to reid")
        other_page.close()
        console.sign_in(deployment.keys["admin"])
        expect(page.get_by_role("banner")).to_contain_text("Role: admin")
        console.consume_http_errors(401)


def test_a_running_job_shows_its_progress_curves_and_samples_and_is_cancelled(deployment):
    job_id = assert_status(deployment.api.post("/train"), 202)["id"]
    with deployment.open_console("admin") as console:
        console.open_view("jobs")
        console.page.get_by_role("link", name="Train auto").click()
        expect(console.main).to_contain_text("Waiting for a worker")
        with deployment.database.write() as connection:
            update_job(connection, job_id, progress=0.4)
            for stage, step in ((1, 5), (1, 10), (2, 5)):
                metrics = {"stage": stage, "step": step, "cycle_loss": 1 / step}
                append_log_line(connection, job_id, f"<b>step {step}</b>", metrics)
                store_samples(
                    connection, job_id, step, {}, {deployment.image_id: draw_person_image()}
                )
        expect(console.get_field(f"Job {job_id}")).to_have_attribute("value", "0.4")
        chart = console.page.get_by_role("img", name="Cycle loss by step")
        expect(chart.locator("polyline")).to_have_count(2)
        expect(console.get_field("Log")).to_contain_text("<b>step 10</b>")
        console.get_field("Step 10").press("ArrowLeft")
        expect(console.get_field("Step 5")).to_be_visible()
        expect(console.page.locator(".sheet")).to_have_js_property("naturalWidth", 96)
        console.click_button("Cancel job")
        expect(console.page.get_by_role("button", name="Resume")).to_be_visible()
    assert assert_status(deployment.api.get(f"/jobs/{job_id}"))["status"] == "cancelled"


def test_views_fit_a_mobile_viewport_label_controls_and_persist_the_theme(deployment):
    mobile_viewport = {"width": 360, "height": 700}
    with deployment.open_console("admin", viewport=mobile_viewport, color_scheme="dark") as console:
        page = console.page
        console.open_view("jobs")
        for view in VIEWS:
            console.navigate_to(view)
            assert (
                page.evaluate("document.documentElement.scrollWidth") == mobile_viewport["width"]
            ), view
            assert page.evaluate(FIND_UNLABELLED_CONTROLS_SCRIPT) == [], view
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 24)")
        console.click_button("Switch theme")
        page.reload()
        expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")
