"""Dependencies, query models and request bodies that several route modules use."""

from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import Field
from starlette.convertors import PathConvertor, register_url_convertor

from app.errors import InvalidError
from app.schemas.values import DEFAULT_GALLERY, Id, InGallery, Text, Value
from app.services.context import Context


class _TextConvertor(PathConvertor):
    """The `{name:text}` convertor. Starlette's `path` matches an empty name but no newline."""

    regex = "(?s:.+)"


register_url_convertor("text", _TextConvertor())


async def _get_context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


def resolve_gallery_name(*names: str | None) -> str:
    """Return the gallery that the query and the body agree on, or `default` if both omit it."""
    distinct_names = set(filter(None, names))
    if len(distinct_names) > 1:
        raise InvalidError("the request names more than one gallery")
    return distinct_names.pop() if distinct_names else DEFAULT_GALLERY


ContextDep = Annotated[Context, Depends(_get_context)]
GalleryQuery = Annotated[InGallery, Query()]


class Paged(Value):
    limit: int = Field(default=100, ge=1, le=1000)


class PagedById(Paged):
    cursor: Id = Field(default=0, description="`next` of the previous page.")


class PagedByName(Paged):
    cursor: Text | None = Field(default=None, description="`next` of the previous page.")


class _NamesInGallery(PagedByName, InGallery):
    pass


NamesQuery = Annotated[_NamesInGallery, Query()]


class _IdsInGallery(PagedById, InGallery):
    pass


IdsQuery = Annotated[_IdsInGallery, Query()]


class Rename(Value):
    name: Text = Field(examples=["reception"])


class Merge(Value):
    sources: list[Text] = Field(min_length=1, max_length=100, examples=[["lobby"]])
    into: Text = Field(examples=["entrance"])
