"""An HTTP client that retries until the service responds."""

import threading
import time
from collections import Counter
from typing import Any

import httpx

from app.api.problems import MEDIA_TYPE
from benchmarks.faults.violations import WRONG_RESPONSE, ViolationLog

_TIMEOUT_SECONDS = 120
_UNAVAILABLE_STATUSES = (503, 507)


def is_retryable_problem(response: httpx.Response, *expected_texts: str) -> bool:
    """Return whether `response` is a 503 or 507 problem with Retry-After and these texts."""
    return (
        response.status_code in _UNAVAILABLE_STATUSES
        and response.headers["content-type"] == MEDIA_TYPE
        and "retry-after" in response.headers
        and all(text in response.json()["detail"] for text in expected_texts)
    )


class RetryingClient:
    """Attributes:
    response_counts, interruption_counts: completed and interrupted calls per activity.
    rejection_counts: the number of 503 and 507 responses per cause.
    """

    def __init__(self, client: httpx.Client, violation_log: ViolationLog) -> None:
        self._client, self._violation_log = client, violation_log
        self._in_flight: dict[int, str] = {}
        self.response_counts, self.interruption_counts, self.rejection_counts = (
            Counter[str](),
            Counter[str](),
            Counter[str](),
        )

    def is_in_flight(self, activity: str) -> bool:
        return activity in list(self._in_flight.values())

    def _send_request(
        self, activity: str, call: str, options: dict[str, Any]
    ) -> httpx.Response | None:
        method, path = call.split()
        request = self._client.build_request(method, path, **options)
        self._in_flight[threading.get_ident()] = activity
        try:
            return self._client.send(request)
        except httpx.TransportError as error:
            self.interruption_counts[activity] += not isinstance(error, httpx.ConnectError)
            return None
        finally:
            del self._in_flight[threading.get_ident()]

    def __call__(self, activity: str, call: str, **options: Any) -> httpx.Response:
        """Send with retries. `extensions["is_retry"]` means an earlier attempt may have applied."""
        deadline, is_retry = time.monotonic() + _TIMEOUT_SECONDS, False
        while time.monotonic() < deadline:
            response = self._send_request(activity, call, options)
            if response is not None and not response.is_server_error:
                self.response_counts[activity] += 1
                response.extensions["is_retry"] = is_retry
                return response
            if response is not None and is_retryable_problem(response):
                self.rejection_counts[response.json()["detail"]] += 1
            elif response is not None:
                self._violation_log.check_invariant(
                    False, WRONG_RESPONSE, f"{call}: {response.text}"
                )
            is_retry = True
            time.sleep(0.2)
        raise TimeoutError(f"{call} had no response in {_TIMEOUT_SECONDS} s")

    def request_json(self, activity: str, call: str, **options: Any) -> Any:
        response = self(activity, call, **options)
        if not response.is_success:
            raise RuntimeError(f"{call}: {response.text}")
        return response.json()

    def list_all_items(self, path: str, **query: Any) -> list[Any]:
        items: list[Any] = []
        while True:
            page = self.request_json("list", f"GET {path}", params={"limit": 1000, **query})
            items += page["items"]
            if page["next"] is None:
                return items
            query["cursor"] = page["next"]
