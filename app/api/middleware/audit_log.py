"""Creates an audit entry for each request, and queues it when the outcome is known.

The entry starts with the subjects in the URL, so that a rejected request is logged with them.
Services add the subjects that they access through `app.audit.entry`.
"""

from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import Headers, QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.route_table import RouteMatch, get_route_match
from app.audit.entry import Entry, record_identities, record_image_ids, use_audit_entry
from app.audit.writer import AuditWriter
from app.schemas.values import DEFAULT_GALLERY, Id, Text

_SCOPE_KEY = "reid.audit"
_ID = TypeAdapter(Id)
_TEXT = TypeAdapter(Text)


def _record_url_subjects(entry: Entry, match: RouteMatch, query_string: bytes) -> None:
    """Record valid ids and identities only: any other text could be a person's name."""
    route = match.route
    subjects = QueryParams(query_string).multi_items()
    if route.policy.path_subject:
        subjects.append((route.policy.path_subject, match.path_values[0]))
    if "gallery" in route.query_options and not route.policy.spans_galleries:
        entry.requested_gallery = DEFAULT_GALLERY
    for kind, value in subjects:
        with suppress(ValidationError):
            if kind in ("image", "probe"):
                record_image_ids([_ID.validate_python(value)], kind)
            elif kind == "job":
                entry.jobs.append(_ID.validate_python(value))
            elif kind == "identity":
                record_identities([_TEXT.validate_python(value)])
            elif kind == "gallery":
                entry.requested_gallery = _TEXT.validate_python(value)


class _AuditedRequest:
    def __init__(self, writer: AuditWriter, entry: Entry, match: RouteMatch, send: Send) -> None:
        self._writer = writer
        self._entry = entry
        self._policy = match.route.policy
        self._send = send
        self._is_download = False
        self._response_bytes = 0
        self._is_finished = False

    async def log_start(self) -> None:
        entry = self._entry
        if entry.is_mutation and not self._policy.stores_images:
            entry.begun = True
            # The copy shares `identities`, so the entry gets an image's identity before a relabel.
            self._writer.add_entry(replace(entry.copy(), galleries={}, identities=entry.identities))
            await self._writer.wait_for_flush()

    def log_outcome(self, *, is_complete: bool) -> None:
        if self._is_finished:
            return
        self._is_finished = True
        entry = self._entry
        status = entry.status or 500
        entry.outcome = "failed"
        if is_complete and status < 500:
            entry.outcome = "ok" if status < 400 else "refused"
        if self._is_download and self._response_bytes:
            entry.details["bytes"] = self._response_bytes
        if status in (401, 403) or not self._policy.audit_denials_only:
            # A copy, since the thread of a cancelled request may still be recording.
            self._writer.add_entry(entry.copy())

    async def send(self, message: Message) -> None:
        entry = self._entry
        if message["type"] == "http.response.start":
            entry.status = message["status"]
            media_type = Headers(raw=message["headers"]).get("content-type", "")
            self._is_download = "json" not in media_type
            if (
                entry.is_mutation
                and message["status"] < 400
                and not self._policy.audit_in_background
            ):
                self.log_outcome(is_complete=True)
                await self._writer.wait_for_flush()
            await self._send(message)
        else:
            self._response_bytes += len(message.get("body", b""))
            await self._send(message)
            if not message.get("more_body"):
                self.log_outcome(is_complete=True)


async def log_request_start(scope: Scope) -> None:
    """Log an authenticated change as unfinished before it runs, so that a crash leaves a record."""
    if request := scope.get(_SCOPE_KEY):
        await request.log_start()


class AuditLogMiddleware:
    def __init__(self, app: ASGIApp, writer: AuditWriter) -> None:
        self._app = app
        self._writer = writer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = get_route_match(scope) if scope["type"] == "http" else None
        if match is None or match.route.policy.audit is None:
            return await self._app(scope, receive, send)
        entry = Entry(match.route.policy.audit, match.route.call, request_id=scope["request_id"])
        entry.address = scope["client"][0] if scope.get("client") else None
        scope[_SCOPE_KEY] = request = _AuditedRequest(self._writer, entry, match, send)
        with use_audit_entry(entry):
            _record_url_subjects(entry, match, scope["query_string"])
            try:
                return await self._app(scope, receive, request.send)
            finally:
                request.log_outcome(is_complete=False)
