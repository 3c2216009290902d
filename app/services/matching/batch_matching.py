"""Runs a batch of search queries. An invalid query does not affect the others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from pydantic import Field, model_validator

from app.audit.entry import record_image_ids
from app.database.galleries import Gallery
from app.database.images import ROLES, Role
from app.errors import InvalidError, RequestError, TooLargeError
from app.schemas.values import Id, Text, Time, Value
from app.services.context import Context
from app.services.ingest.precomputed_vectors import (
    VectorValues,
    create_item_error,
    normalize_vector,
)
from app.services.ingest.uploads import Upload
from app.services.matching.matching import (
    MatchOptions,
    build_search_options,
    search_gallery,
)
from app.services.matching.probes import (
    Probe,
    ProbeQuery,
    embed_uploaded_probes,
    load_stored_probes,
    load_track_probes,
)
from app.services.models.vector_only import VECTOR_ONLY_SHAPE
from reid_client.responses import Answered, FileError


class BatchQuery(Value):
    """One of `probe`, `image`, `probe_track` and `vector`."""

    probe: Id | None = Field(default=None, description="The id of a probe.")
    image: Id | None = Field(default=None, description="The id of a gallery image.")
    probe_track: Id | None = Field(default=None, description="The id of a track.")
    vector: VectorValues | None = Field(
        default=None, description="A vector of the request's `model`."
    )
    camera: Text | None = Field(default=None, description="The camera that a `vector` is from.")
    captured_at: Time | None = Field(default=None, description="When a `vector` was captured.")

    @model_validator(mode="after")
    def _check_single_input(self) -> Self:
        inputs = self.probe, self.image, self.probe_track, self.vector
        if sum(value is not None for value in inputs) != 1:
            raise ValueError("specify one of probe, image, probe_track and vector")
        if self.camera and self.vector is None:
            raise ValueError("camera is valid only with vector; a stored image has its own camera")
        if self.captured_at and self.vector is None:
            raise ValueError("captured_at is valid only with vector; a stored image has its own")
        return self


def check_batch_size(context: Context, count: int, options: MatchOptions) -> None:
    settings, k = context.settings, build_search_options(context, options).k
    if count > settings.max_batch_queries:
        raise TooLargeError(
            f"the request is over the limit of {settings.max_batch_queries} queries"
        )
    if count * k > settings.max_batch_matches:
        raise TooLargeError(
            f"{count} queries with k={k} are over the limit of {settings.max_batch_matches} matches"
        )


def _search_indexed_queries(
    context: Context,
    gallery: Gallery,
    queries_by_index: Mapping[int, ProbeQuery],
    options: MatchOptions,
) -> list[Answered]:
    results = (
        search_gallery(context, gallery, list(queries_by_index.values()), options)
        if queries_by_index
        else []
    )
    return [
        Answered(**dict(result), index=index)
        for index, result in zip(queries_by_index, results, strict=True)
    ]


def match_queries(
    context: Context,
    *,
    gallery: Gallery,
    queries: Iterable[BatchQuery | RequestError],
    has_model_name: bool,
    options: MatchOptions,
) -> list[Answered | FileError]:
    """Return a result or an error for each query. Vector queries require `has_model_name`."""
    model = context.registry.get_model(gallery.model)
    queries_by_index: dict[int, ProbeQuery] = {}
    errors: list[FileError] = []
    ids: dict[Role, dict[int, int]] = {role: {} for role in ROLES}
    for index, query in enumerate(queries):
        if isinstance(query, RequestError):
            errors.append(create_item_error(index, query))
        elif query.probe is not None:
            ids["probe"][index] = query.probe
        elif query.image is not None:
            ids["gallery"][index] = query.image
        elif query.probe_track is not None:
            try:
                queries_by_index[index] = load_track_probes(
                    context, track_id=query.probe_track, gallery=gallery
                )
            except RequestError as error:
                errors.append(create_item_error(index, error))
        elif not has_model_name:
            raise InvalidError("model: name the model that computed the vectors")
        else:
            try:
                vector = normalize_vector(query.vector or [], model)
                queries_by_index[index] = ProbeQuery(
                    [
                        Probe(
                            f"item {index}",
                            vector,
                            query.camera,
                            VECTOR_ONLY_SHAPE,
                            captured_at=query.captured_at,
                        )
                    ]
                )
            except RequestError as error:
                errors.append(create_item_error(index, error))
    for role, ids_by_index in ids.items():
        record_image_ids(ids_by_index.values(), role)
        probes = load_stored_probes(
            context, role=role, ids=set(ids_by_index.values()), gallery=gallery
        )
        for index, image_id in ids_by_index.items():
            if isinstance(probe := probes[image_id], Probe):
                queries_by_index[index] = ProbeQuery(
                    [probe], [image_id] if role == "gallery" else []
                )
            else:
                errors.append(create_item_error(index, probe))
    return [
        *_search_indexed_queries(context, gallery, dict(sorted(queries_by_index.items())), options),
        *errors,
    ]


def match_each_upload(
    context: Context, *, gallery: Gallery, uploads: Sequence[Upload], options: MatchOptions
) -> list[Answered | FileError]:
    outcomes = embed_uploaded_probes(context, uploads=uploads, gallery=gallery)
    queries_by_index = {
        upload.index: ProbeQuery([probe])
        for upload, probe in zip(uploads, outcomes, strict=True)
        if isinstance(probe, Probe)
    }
    errors = [outcome for outcome in outcomes if isinstance(outcome, FileError)]
    return [*_search_indexed_queries(context, gallery, queries_by_index, options), *errors]
