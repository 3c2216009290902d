"""The /audit route, which lists audit entries."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from app.api.dependencies import ContextDep, PagedById
from app.api.route_policy import RoutePolicy
from app.audit.queries import AuditEntry, AuditFilter, list_entries
from app.audit.writer import FLUSH_INTERVAL_SECONDS
from app.schemas.values import Page

router = APIRouter(tags=["audit"])


class AuditQuery(PagedById, AuditFilter):
    pass


async def _wait_for_pending_entries(request: Request, context: ContextDep) -> None:
    if context.settings.database_url and "cursor" not in request.query_params:
        await asyncio.sleep(1.5 * FLUSH_INTERVAL_SECONDS)  # For the entries of other gateways.
    await request.app.state.audit_writer.wait_for_flush()


@router.get("/audit", name="list", dependencies=[Depends(_wait_for_pending_entries)])
@RoutePolicy(role="admin", audit="view", spans_galleries=True)
def list_audit_entries(
    context: ContextDep, query: Annotated[AuditQuery, Query()]
) -> Page[AuditEntry]:
    """List audit entries, newest first, for all the key's galleries unless `gallery` is given."""
    return list_entries(context.database, filters=query, before=query.cursor, limit=query.limit)
