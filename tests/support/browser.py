"""Drives the console in the Chromium on PATH, for the tests and the benchmark."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
_CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Only prevents a broken test from hanging.
_TIMEOUT_MS = 120_000
# Playwright's built-in waits poll only twice a second after the first few attempts.
_WAIT_UNTIL_IDLE_SCRIPT = """async (timeout) => {
  const deadline = Date.now() + timeout;
  do {
    await new Promise(requestAnimationFrame);
    if (Date.now() > deadline) throw new Error("timed out waiting for the view to load");
  } while (!document.querySelector("main:not([inert], :has([aria-busy])) :is(h1, h2)"));
}"""


@contextmanager
def launch_chromium():
    expect.set_options(timeout=_TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


class Console:
    """A page object. `errors` collects script errors, HTTP errors and cross-origin requests."""

    def __init__(self, page, client):
        self.page, self.errors = page, []
        self.origin = str(client.base_url).rstrip("/")
        self.gallery = client.params.get("gallery", "default")
        self.main, self.dialog = page.get_by_role("main"), page.get_by_role("dialog").last
        self.tiles = page.locator(".tiles > .tile")
        self.notices = page.locator("#notices")
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._on_console_message)
        page.on("request", self._on_request)
        page.on("response", self._on_response)

    def _on_console_message(self, message):
        # `_on_response` records failed requests.
        if message.type == "error" and "status of" not in message.text:
            self.errors.append(f"{message.text} at {message.location['url']}")

    def _on_response(self, response):
        if response.status >= 400:
            self.errors.append(f"status of {response.status} at {response.url}")

    def _on_request(self, request):
        # The browser loads the icons of native inputs from data: URLs.
        if not request.url.removeprefix("blob:").startswith((f"{self.origin}/", "data:")):
            self.errors.append(f"a request to {request.url}")

    def consume_http_errors(self, status):
        """Remove the recorded HTTP errors with `status`, and assert that there was one."""
        other_errors = [error for error in self.errors if f"status of {status}" not in error]
        assert other_errors != self.errors
        self.errors[:] = other_errors

    def open_view(self, view, **query):
        query = urlencode({"gallery": self.gallery} | query, doseq=True)
        self.page.goto(f"{self.origin}/#/{view}?{query}")
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.evaluate(_WAIT_UNTIL_IDLE_SCRIPT, _TIMEOUT_MS)

    def sign_in(self, key):
        self.page.get_by_label("API key", exact=True).last.fill(key)
        self.click_button("Sign in")

    def navigate_to(self, view):
        self.page.get_by_role("navigation", name="Views").get_by_text(view).click()
        self.page.get_by_role("heading", level=1, name=view).wait_for()
        self.wait_until_idle()

    def click_button(self, name, container=None):
        (container or self.page).get_by_role("button", name=name, exact=True).click()

    def get_field(self, label, container=None):
        return (container or self.main).get_by_label(label, exact=True)

    def submit_dialog(self, button_name, fields=None):
        """Fill the open dialog with `fields`, click `button_name`, and wait for it to close."""
        for label, value in (fields or {}).items():
            self.get_field(label, self.dialog).fill(value)
        self.click_button(button_name, self.dialog)
        self.page.locator("dialog").first.wait_for(state="detached")

    def select_files(self, button, files, container=None):
        """Click `button` and select `files`: a directory's path, or file contents by name."""
        if isinstance(files, dict):
            files = [
                {"name": name, "mimeType": "image/jpeg", "buffer": content}
                for name, content in files.items()
            ]
        with self.page.expect_file_chooser() as chooser:
            self.click_button(button, container)
        chooser.value.set_files(files)


@contextmanager
def create_console(browser, client, **options):
    """Open the console on the gallery of `client`. On exit, assert that it had no errors."""
    options = {"viewport": {"width": 1280, "height": 800}, "locale": "en-GB"} | options
    with browser.new_context(**options) as context:
        context.set_default_timeout(_TIMEOUT_MS)
        console = Console(context.new_page(), client)
        yield console
        assert console.errors == []
