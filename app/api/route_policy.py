"""Declares, on each route, how the middleware treats its requests.

A route without a policy is forbidden for every key.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from app.audit.entry import Action
from app.auth.authorization import KeyRole

Pool = Literal["uploads", "searches", "checks", "other"]
BodyLimit = Literal["json", "files", "vectors", "files_or_vectors", "video"]
PathSubject = Literal["image", "probe", "job", "identity", "gallery"]

_ATTRIBUTE = "route_policy"


@dataclass(frozen=True, kw_only=True)
class RoutePolicy:
    """A decorator for a route function, written below the router's decorator.

    Attributes:
        role: The minimum role of the API key. `public` needs no key.
        audit: The action in the audit log. None is never logged.
        unbound_key: Reject keys that are bound to galleries.
        audit_denials_only: Log only 401 and 403, for polled routes that show no person.
        audit_in_background: Respond to a change without waiting for its entry to be stored.
        spans_galleries: Without `gallery`, the route covers all galleries and not `default`.
        path_subject: What the first path parameter identifies, for the audit log.
        pool: The concurrency pool. None is never rejected under load.
        small_body_pool: Replaces `pool` when Content-Length is at most 1 MB.
        body_limit: Which size limit applies to the body.
        stores_images: The route adds images, so it may not use the disk space kept for erasure.
        is_page: A browser page or asset, whose query string is ignored.
        allows_cross_site_links: Other sites may link to the route.
    """

    role: KeyRole | Literal["public"]
    audit: Action | None
    unbound_key: bool = False
    audit_denials_only: bool = False
    audit_in_background: bool = False
    spans_galleries: bool = False
    path_subject: PathSubject | None = None
    pool: Pool | None = "other"
    small_body_pool: Pool | None = None
    body_limit: BodyLimit = "json"
    stores_images: bool = False
    is_page: bool = False
    allows_cross_site_links: bool = False

    def __call__[Endpoint: Callable[..., object]](self, endpoint: Endpoint) -> Endpoint:
        setattr(endpoint, _ATTRIBUTE, self)
        return endpoint


PAGE_POLICY = RoutePolicy(role="read", audit="view", audit_denials_only=True, is_page=True)


def get_policy(endpoint: object) -> RoutePolicy | None:
    return getattr(endpoint, _ATTRIBUTE, None)
