"""The /transitions route."""

from fastapi import APIRouter

from app.api.dependencies import ContextDep, IdsQuery
from app.api.route_policy import RoutePolicy
from app.services.galleries import transitions
from reid_client.responses import Page
from reid_client.transition_responses import Transition

router = APIRouter(prefix="/transitions", tags=["cameras"])


@router.get("", name="transitions")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def list_transitions(context: ContextDep, query: IdsQuery) -> Page[Transition]:
    """List the travel times that training or linking has learned, busiest route first."""
    return transitions.list_transitions(
        context, gallery=query.gallery, offset=query.cursor, limit=query.limit
    )
