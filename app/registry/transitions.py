"""Stores transition models with the model whose vectors they were fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, model_validator

from app.database.connection import Database
from app.database.galleries import Gallery
from app.database.transitions import transition_models
from models.arrays import Integers
from models.learning.head import UNKNOWN
from models.transitions.model import Observations, TransitionModel

_COLUMN = transition_models.c
_SELECT_SERVING = (
    sa.select(_COLUMN.id, _COLUMN.created_at, _COLUMN.gallery_id)
    .where(_COLUMN.model == sa.bindparam("model"))
    .where(_COLUMN.gallery_id.is_(None) | (_COLUMN.gallery_id == sa.bindparam("gallery_id")))
    .order_by(_COLUMN.gallery_id.is_(None))
    .limit(1)
)


class TransitionRecord(BaseModel):
    """A transition model, with the names that its cameras had at `read_at`."""

    transitions: TransitionModel
    camera_names: list[str]
    read_at: AwareDatetime

    @model_validator(mode="after")
    def _check_camera_names(self) -> Self:
        if self.transitions.cameras != list(range(len(self.camera_names))):
            raise ValueError("transitions.cameras must be the indices of camera_names")
        return self

    @classmethod
    def from_fit(
        cls, transitions: TransitionModel, camera_names: Sequence[str], read_at: datetime
    ) -> Self:
        """Keep only the names that `transitions`, which indexes `camera_names`, refers to."""
        return cls(
            transitions=TransitionModel(
                cameras=list(range(len(transitions.cameras))),
                pairs=transitions.pairs,
                weight=transitions.weight,
            ),
            camera_names=[camera_names[camera] for camera in transitions.cameras],
            read_at=read_at,
        )

    @cached_property
    def camera_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.camera_names)}


@dataclass(frozen=True)
class GalleryTransitions:
    """A transition model, addressed by the current camera names of `gallery`."""

    record: TransitionRecord
    gallery: Gallery
    is_from_linking: bool

    @property
    def model(self) -> TransitionModel:
        return self.record.transitions

    def get_camera_index(self, camera: str | None) -> int:
        if camera is None:
            return UNKNOWN
        indices = self.record.camera_indices
        name_at_fit = self.gallery.get_camera_name_at(camera, self.record.read_at)
        return indices.get(name_at_fit, indices.get(camera, UNKNOWN))

    def get_camera_indices(self, cameras: Sequence[str | None]) -> Integers:
        indices = {camera: self.get_camera_index(camera) for camera in set(cameras)}
        return np.fromiter(map(indices.__getitem__, cameras), np.int64, len(cameras))

    def build_observations(
        self, cameras: Sequence[str | None], times: Sequence[datetime | None]
    ) -> Observations:
        return Observations(
            self.get_camera_indices(cameras),
            np.array([time.timestamp() if time else np.nan for time in times]),
        )


def _match_owner(model: str, gallery: Gallery | None) -> sa.ColumnElement[bool]:
    return (_COLUMN.model == model) & (_COLUMN.gallery_id == (gallery.id if gallery else None))


def store_transitions(
    connection: sa.Connection,
    model: str,
    record: TransitionRecord,
    gallery: Gallery | None = None,
    *,
    disables_trained: bool = False,
) -> None:
    """Replace the transitions of `model`, or those that linking fitted to it in `gallery`.

    A `record` without pairs is stored only with `disables_trained`, so that none serve `gallery`.
    """
    connection.execute(transition_models.delete().where(_match_owner(model, gallery)))
    if record.transitions.pairs or disables_trained:
        row = {
            "model": model,
            "gallery_id": gallery and gallery.id,
            "created_at": datetime.now(UTC),
        }
        connection.execute(transition_models.insert().values(**row, data=record.model_dump_json()))


def read_trained_transitions(connection: sa.Connection, model: str) -> str | None:
    """Return the JSON of the `TransitionRecord` that the training of `model` fitted."""
    data: str | None = connection.scalar(sa.select(_COLUMN.data).where(_match_owner(model, None)))
    return data


@lru_cache(maxsize=16)
def _load_record(database: Database, row_id: int, created_at: datetime) -> TransitionRecord | None:
    """Load a row, which never changes. `created_at` distinguishes ids that a restore reuses."""
    with database.read() as connection:
        data = connection.scalar(
            sa.select(_COLUMN.data).filter_by(id=row_id, created_at=created_at)
        )
    return None if data is None else TransitionRecord.model_validate_json(data)


def find_transitions(database: Database, gallery: Gallery) -> GalleryTransitions | None:
    """Return the transitions of the gallery's model. Linking's are newer than training's."""
    with database.read() as connection:
        parameters = {"model": gallery.model, "gallery_id": gallery.id}
        row = connection.execute(_SELECT_SERVING, parameters).first()
    if row is None or (record := _load_record(database, row.id, row.created_at)) is None:
        return None
    transitions = GalleryTransitions(record, gallery, is_from_linking=row.gallery_id is not None)
    return transitions if transitions.model.pairs else None
