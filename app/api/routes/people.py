"""The /tracks and /people routes, and the export of visits."""

from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict, Field, model_validator

from app.api.csv_response import CSV_RESPONSE, build_csv_response
from app.api.dependencies import ContextDep, GalleryQuery, IdsQuery, PagedById
from app.api.route_policy import RoutePolicy
from app.escaping import iterate_csv_chunks
from app.schemas.values import Id, InGallery, Page, Selector, Text, Value
from app.services.people import corrections, people, tracks
from reid_client.people_responses import Person, Track
from reid_client.responses import ImageRecord

router = APIRouter(tags=["people"])


class PeopleQuery(PagedById, Selector, InGallery):
    order: Literal["oldest", "newest"] = Field(default="oldest", description="The order of ids.")


class TrackQuery(PeopleQuery):
    person: list[Id] = Field(default=[], description="Only the tracks of these people.")
    linked: bool | None = Field(default=None, description="Only linked, or unlinked, tracks.")


class VisitQuery(Selector, InGallery):
    gap: float = Field(default=600, ge=0, le=1e9, description="A visit's maximum gap, in seconds.")


class PersonName(Value):
    identity: Text | None = Field(description="Null clears the labels.", examples=["visitor-17"])


class PeopleMerge(Value):
    model_config = ConfigDict(json_schema_extra={"examples": [{"sources": [2], "into": 1}]})

    sources: list[Id] = Field(default=[], max_length=1000, description="The people to merge.")
    tracks: list[Id] = Field(default=[], max_length=10_000, description="Unlinked tracks to add.")
    into: Id = Field(description="The person that keeps its id.")

    @model_validator(mode="after")
    def _require_source(self) -> Self:
        if not self.sources and not self.tracks:
            raise ValueError("specify sources, tracks or both")
        return self


class PersonSplit(Value):
    person: Id = Field(examples=[1])
    tracks: list[Id] = Field(min_length=1, max_length=10_000, examples=[[3]])


@router.get("/tracks", name="list_tracks")
@RoutePolicy(role="read", audit="view")
def list_tracks(context: ContextDep, query: Annotated[TrackQuery, Query()]) -> Page[Track]:
    """List the tracks that have the given labels and overlap the time range."""
    return tracks.list_tracks(
        context,
        gallery=query.gallery,
        selector=query,
        person_ids=query.person,
        is_linked=query.linked,
        after=query.cursor,
        limit=query.limit,
        newest_first=query.order == "newest",
    )


@router.get("/tracks/{id}", name="read_track")
@RoutePolicy(role="read", audit="view")
def read_track(context: ContextDep, query: GalleryQuery, id: Id) -> Track:
    return tracks.get_track(context, gallery=query.gallery, track_id=id)


@router.get("/tracks/{id}/images", name="list_track_images")
@RoutePolicy(role="read", audit="view")
def list_track_images(context: ContextDep, query: IdsQuery, id: Id) -> Page[ImageRecord]:
    return tracks.list_track_images(
        context, gallery=query.gallery, track_id=id, after=query.cursor, limit=query.limit
    )


@router.get("/people", name="list")
@RoutePolicy(role="read", audit="view")
def list_people(context: ContextDep, query: Annotated[PeopleQuery, Query()]) -> Page[Person]:
    """List the people that have a selected track. Each summary covers all of a person's tracks."""
    return people.list_people(
        context,
        gallery=query.gallery,
        selector=query,
        after=query.cursor,
        limit=query.limit,
        newest_first=query.order == "newest",
    )


@router.post("/people/merge", name="merge")
@RoutePolicy(role="write", audit="change")
def merge_people(context: ContextDep, query: GalleryQuery, body: PeopleMerge) -> Person:
    """Join people. Two identities, or two tracks that share a frame, are a 409."""
    return corrections.merge_people(
        context, gallery=query.gallery, sources=body.sources, track_ids=body.tracks, into=body.into
    )


@router.post("/people/split", name="split")
@RoutePolicy(role="write", audit="change")
def split_person(context: ContextDep, query: GalleryQuery, body: PersonSplit) -> Person:
    """Move the listed `tracks` of a person to a new person, and return the new person."""
    return corrections.split_person(
        context, gallery=query.gallery, person_id=body.person, track_ids=body.tracks
    )


@router.get("/people/{id}", name="read")
@RoutePolicy(role="read", audit="view")
def read_person(context: ContextDep, query: GalleryQuery, id: Id) -> Person:
    return people.get_person(context, gallery=query.gallery, person_id=id)


@router.patch("/people/{id}", name="name")
@RoutePolicy(role="write", audit="change")
def name_person(context: ContextDep, query: GalleryQuery, id: Id, body: PersonName) -> Person:
    """Label every image of the person. Other people with that identity are merged into it."""
    return corrections.name_person(
        context, gallery=query.gallery, person_id=id, identity=body.identity
    )


@router.delete("/people/{id}", name="erase", status_code=204)
@RoutePolicy(role="write", audit="erase")
def erase_person(context: ContextDep, query: GalleryQuery, id: Id) -> None:
    """Erase every image and probe of the person's tracks, and their events."""
    people.erase_person(context, gallery=query.gallery, person_id=id)


@router.get(
    "/export/visits", name="visits", response_class=StreamingResponse, responses=CSV_RESPONSE
)
@RoutePolicy(role="read", audit="export")
def export_visits(context: ContextDep, query: Annotated[VisitQuery, Query()]) -> StreamingResponse:
    """Export each person's visits as CSV, escaped against formula injection."""
    visits = people.iterate_visits(context, context.get_gallery(query.gallery), query, query.gap)
    return build_csv_response("visits", iterate_csv_chunks(people.PersonVisit._fields, visits))
