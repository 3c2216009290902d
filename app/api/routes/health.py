"""The /health, /ready and /metrics routes."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from app.api.dependencies import ContextDep
from app.api.route_policy import RoutePolicy
from app.auth.api_keys import has_any_key
from app.schemas.values import DEFAULT_GALLERY
from app.services.metrics_collector import render_metrics

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(BaseModel):
    status: Literal["ready"] = "ready"
    model: str | None = Field(default=None, description="Omitted once an API key exists.")


@router.get("/health", name="health")
@RoutePolicy(role="public", audit=None, pool=None)
async def check_health() -> Health:
    """Check that the process responds (liveness)."""
    return Health()


@router.get("/ready", name="ready", response_model_exclude_none=True)
@RoutePolicy(role="public", audit=None, pool="checks")
def check_readiness(context: ContextDep) -> Readiness:
    """Check that the database responds and the default model is loaded. Otherwise return 503."""
    model = context.get_gallery(DEFAULT_GALLERY).model
    context.registry.get_pipeline(model)
    with context.database.read() as connection:
        return Readiness(model=None if has_any_key(connection) else model)


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
@RoutePolicy(role="read", audit="view", audit_denials_only=True, unbound_key=True, pool="checks")
def read_metrics(context: ContextDep) -> PlainTextResponse:
    """Return this gateway's metrics in the Prometheus text format."""
    return PlainTextResponse(render_metrics(context), media_type="text/plain; version=0.0.4")
