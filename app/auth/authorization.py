"""Authorization of the current request.

The principal is set once, for the whole of a request, and read where galleries, jobs, models and
stored probes are looked up. Routes therefore need no access checks of their own.
Commands and workers run with `LOCAL_ADMIN`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, get_args

import sqlalchemy as sa

from app.audit.entry import LOCAL
from app.errors import RequestError

KeyRole = Literal["read", "write", "admin"]
_RANKS = {role: rank for rank, role in enumerate(get_args(KeyRole))}


class ForbiddenError(RequestError):
    status = 403


@dataclass(frozen=True)
class Principal:
    """A caller's role and gallery ids, which are never reused. None means every gallery."""

    role: KeyRole
    galleries: frozenset[int] | None = None
    name: str = LOCAL

    @property
    def is_gallery_scoped(self) -> bool:
        return self.galleries is not None

    def has_role(self, role: KeyRole) -> bool:
        return _RANKS[self.role] >= _RANKS[role]

    def can_access(self, gallery_id: int | None) -> bool:
        return self.galleries is None or gallery_id in self.galleries

    def build_access_condition(self, gallery_id: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
        """Return the SQL equivalent of `can_access`."""
        return sa.true() if self.galleries is None else gallery_id.in_(self.galleries)

    def require_role(self, role: KeyRole, action: str) -> None:
        if not self.has_role(role):
            raise ForbiddenError(f"{action} needs the role {role}, and this key's is {self.role}")

    def require_unscoped(self, action: str) -> None:
        if self.is_gallery_scoped:
            raise ForbiddenError(f"{action} needs a key that is not bound to galleries")


LOCAL_ADMIN = Principal("admin")
_PRINCIPAL = ContextVar("grant", default=LOCAL_ADMIN)


def get_principal() -> Principal:
    return _PRINCIPAL.get()


@contextmanager
def use_principal(principal: Principal) -> Iterator[None]:
    token = _PRINCIPAL.set(principal)
    try:
        yield
    finally:
        _PRINCIPAL.reset(token)
