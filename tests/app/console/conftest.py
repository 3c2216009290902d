import pytest

from tests.support.browser import CHROMIUM, create_console, launch_chromium


@pytest.fixture
def database():
    """Use one database, since the console depends only on the HTTP API."""
    return "sqlite"


# Playwright keeps an event loop running, which must end before other files' tests start theirs.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, api):
    with create_console(browser, api) as console:
        yield console
