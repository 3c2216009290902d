"""Storing, listing, labelling and erasing images."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Literal, TypedDict, Unpack

from reid_client.base import BaseClient
from reid_client.encoding import build_json_body
from reid_client.errors import ServiceError
from reid_client.files import ImageSource, build_form
from reid_client.operations import iteration, operation
from reid_client.responses import Erased, Identity, ImageRecord, Page, Uploaded, Visit


class Selection(TypedDict, total=False):
    identity: str | list[str] | None
    camera: str | list[str] | None
    exclude_camera: str | list[str] | None
    track: str | list[str] | None
    since: datetime | str | None
    until: datetime | str | None


class GalleryMethods(BaseClient):
    @operation
    async def create_gallery(self, *, model: str | None = None) -> None:
        """Create the gallery unless it exists. `model` defaults to the default gallery's."""
        try:
            await self._request("GET", "/gallery", {"limit": 1})
        except ServiceError as error:
            if error.status != 404:
                raise
            body = {"name": self.gallery, "model": model}
            await self._request("POST", "/galleries", {"gallery": None}, json=body)

    @operation
    async def add(
        self, *files: ImageSource, to: Literal["gallery", "probes"] = "gallery"
    ) -> Uploaded:
        """Upload `files` in one request. Rejected files are returned in `errors`, even if all."""
        if not files:
            return Uploaded(items=[], errors=[])
        return await self._post_batch(Uploaded, f"/{to}", {}, **build_form(files, is_stored=True))

    @iteration
    def images(self, **selection: Unpack[Selection]) -> AsyncIterator[ImageRecord]:
        return self._iterate_page_items(Page[ImageRecord], "/gallery", dict(selection))

    @operation
    async def labels_csv(self, **selection: Unpack[Selection]) -> bytes:
        """Return the selected images' labels as CSV, as `reid export` writes them."""
        return (await self._request("GET", "/export/labels", dict(selection))).content

    @operation
    async def crop(self, image_id: int) -> bytes:
        return (await self._request("GET", f"/gallery/{image_id:d}/image")).content

    @operation
    async def label(self, image_id: int, identity: str | None) -> ImageRecord:
        body = build_json_body({"identity": identity})
        return await self._request_model(ImageRecord, "PATCH", f"/gallery/{image_id:d}", **body)

    @operation
    async def erase(self, image_id: int) -> None:
        await self._request("DELETE", f"/gallery/{image_id:d}")

    @operation
    async def erase_all(self, *, dry_run: bool = False, **selection: Unpack[Selection]) -> Erased:
        """Erase the selected images and probes. A None filter is rejected, not ignored."""
        body: dict[str, object] = {"dry_run": dry_run}
        for name, value in selection.items():
            is_verbatim = isinstance(value, list | tuple | set) or name in ("since", "until")
            body[name] = "" if value is None else value if is_verbatim else [value]
        return await self._request_model(Erased, "POST", "/erase", **build_json_body(body))

    @iteration
    def identities(self) -> AsyncIterator[Identity]:
        return self._iterate_page_items(Page[Identity], "/identities", {})

    @iteration
    def timeline(self, identity: str, *, gap: float | None = None) -> AsyncIterator[Visit]:
        return self._iterate_page_items(
            Page[Visit], "/timeline", {"identity": identity, "gap": gap}
        )
