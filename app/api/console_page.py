"""Renders the console's HTML page, which is also the sign-in page."""

import html
import json
from collections.abc import Mapping
from pathlib import Path

from fastapi.responses import HTMLResponse

CONSOLE_DIRECTORY = Path(__file__).parents[1] / "console"
# With no trusted type allowed, the browser blocks every conversion of text to markup.
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}


def render_console_page(session: Mapping[str, object], status: int = 200) -> HTMLResponse:
    """Return the page with `session` embedded, for app/console/session.js to read."""
    page = (CONSOLE_DIRECTORY / "index.html").read_text(encoding="utf-8")
    page = page.replace("$session", html.escape(json.dumps(session)))
    return HTMLResponse(page, status, SECURITY_HEADERS)


def render_sign_in_page() -> HTMLResponse:
    return render_console_page({"role": "read", "needs_sign_in": True}, 401)
