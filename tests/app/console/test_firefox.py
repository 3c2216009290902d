"""Tests what depends on the browser (cookies, focus, clicks, date inputs) in Firefox.

Playwright needs its own build of Firefox, so this file drives a released one with Selenium.
"""

import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

from app.auth.api_keys import KeyRequest, create_key, revoke_key
from tests.support.api_calls import draw_person_jpeg, list_all_items, upload_images
from tests.support.service import run_service
from tests.support.stores import open_database

FIREFOX, GECKODRIVER = shutil.which("firefox"), shutil.which("geckodriver")
# Only prevents a broken test from hanging.
TIMEOUT_SECONDS = 120

pytestmark = [
    pytest.mark.skipif(not (FIREFOX and GECKODRIVER), reason="firefox or geckodriver is missing"),
    pytest.mark.parametrize("database", ["postgresql"]),
]


class FirefoxConsole:
    """A page object whose lookups wait for their element."""

    def __init__(self, driver):
        self.driver = driver
        self.wait = WebDriverWait(driver, TIMEOUT_SECONDS, 0.05, [StaleElementReferenceException])

    def find_element(self, xpath):
        return self.wait.until(lambda driver: driver.find_elements(By.XPATH, xpath))[-1]

    def wait_for_text(self, text):
        self.wait.until(lambda driver: text in driver.find_element(By.TAG_NAME, "body").text)
        self.wait_for_count("main[inert], main [aria-busy]", 0)

    def wait_for_count(self, selector, count):
        self.wait.until(
            lambda driver: len(driver.find_elements(By.CSS_SELECTOR, selector)) == count
        )

    def get_button(self, label):
        return self.find_element(f"//*[self::button or self::a or self::summary][text()='{label}']")

    def type_text(self, label, *keys):
        self.find_element(f"//input[@id=//label[text()='{label}']/@for]").send_keys(*keys)


@pytest.fixture
def console():
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = str(Path(FIREFOX).resolve())
    options.set_preference("intl.accept_languages", "en-US")
    with webdriver.Firefox(options, webdriver.FirefoxService(GECKODRIVER)) as driver:
        driver.set_window_size(1280, 900)
        yield FirefoxConsole(driver)


@pytest.fixture
def database_handle(store):
    with open_database(store) as database:
        database.migrate_schema()
        yield database


def test_sign_in_filtering_review_and_sign_out_succeed(console, store, database_handle):
    admin_key = create_key(database_handle, KeyRequest(name="admin", role="admin")).key
    request = KeyRequest(name="front desk", role="write")
    with run_service(key=admin_key, REID_LOCAL_WORKER=False, **store) as service:
        api, driver = service.client, console.driver
        samples = [(person, camera) for person in range(6) for camera in range(2)]
        times = ["2030-05-05T12:00:00Z"] * 4 + ["2030-09-09T12:00:00Z"] * 8
        files = [draw_person_jpeg(*sample) for sample in samples]
        upload_images(api, *files, camera=["door", "hall"] * 6, captured_at=times)

        driver.get(f"{api.base_url}/#/gallery")
        console.type_text("API key", create_key(database_handle, request).key, Keys.ENTER)
        console.wait_for_text("12 images")
        console.type_text("Since", "2030-07-07")
        console.wait_for_count(".tile", 8)
        console.type_text("Only camera", "hall ")
        ActionChains(driver).click_and_hold(console.get_button("Select this page")).perform()
        console.wait_for_count(".tile", 4)
        ActionChains(driver).release().perform()
        console.wait_for_text("4 selected")

        console.get_button("Label").click()
        revoke_key(database_handle, name=request.name)
        console.type_text("Identity", "A")
        console.type_text("API key", create_key(database_handle, request).key, Keys.ENTER)
        console.wait_for_count("dialog", 1)
        console.type_text("Identity", Keys.END, "da ", Keys.ENTER)
        console.wait_for_text("Labelled 4 images as Ada.")
        console.get_button("Undo").click()
        console.wait_for_text("Undone")
        assert list_all_items(api, "/identities") == []

        console.get_button("Review").click()
        console.wait_for_text("Score")
        button = console.get_button("Same")
        ActionChains(driver, duration=0).click(button).pause(0.1).click().perform()
        console.wait_for_text("1 answer so far")
        assert len(list_all_items(api, "/review/answers")) == 1
        ActionChains(driver).send_keys("dzz").perform()
        console.wait.until(lambda _: not list_all_items(api, "/review/answers"))

        token = driver.get_cookie("reid_session")["value"]
        console.get_button("Sign out").click()
        console.wait_for_text("Sign in to reid")
        headers = {"authorization": "", "cookie": f"reid_session={token}"}
        assert api.get("/galleries", headers=headers).status_code == 401
