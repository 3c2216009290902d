"""The options of `reid import` that control how its source is parsed."""

from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from app.schemas.values import Text, Value

Layout = Literal["auto", "market", "mars", "people", "cameras", "flat"]
DateOrder = Literal["dmy", "mdy", "ymd"]
BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
BoxUnits = Literal["pixels", "normalised", "percent"]


class ImportOptions(Value):
    camera: Text | None = Field(default=None, description="For images without a camera.")
    layout: Layout = Field(
        default="auto", description="The path layout: market, mars, people, cameras or flat."
    )
    pattern: str | None = Field(
        default=None, description="Your own layout, such as '{camera}/{identity}_*'."
    )
    encoding: str = Field(default="utf-8-sig", description="For text files and zip file names.")
    timezone: str | None = Field(default=None, description="For times without an offset.")
    date_order: DateOrder | None = Field(
        default=None, description="For dates like 01/02/30: dmy, mdy or ymd."
    )
    annotations: Literal["auto", "ignore"] = Field(
        default="auto", description="`ignore` imports whole images, though boxes accompany them."
    )
    columns: str | None = Field(
        default=None, description="A table's columns, such as 'path,_,x1,y1,x2,y2'. `_` skips one."
    )
    box_format: BoxFormat | None = Field(
        default=None, description="xywh, xyxy (corners) or cxcywh (centre and size)."
    )
    box_units: BoxUnits | None = Field(default=None, description="pixels, normalised or percent.")
    person_class: list[str] = Field(
        default=[], description="The name or number of a class to import, or `all`. Repeatable."
    )
    frames: Path | None = Field(default=None, description="The directory of the boxes' images.")
    first_frame: int | None = Field(
        default=None, ge=0, description="MOT: the boxes' number for the first file in --frames."
    )
    every: int = Field(default=1, ge=1, description="MOT: import every Nth frame.")
    start: str | None = Field(
        default=None, description="MOT, Market-1501 and videos: the time of the first frame."
    )
    fps: float | None = Field(
        default=None, ge=0.001, le=10_000, description="MOT and Market-1501: frames per second."
    )

    @field_validator("box_units", mode="before")
    @classmethod
    def _accept_american_spelling(cls, units: object) -> object:
        return "normalised" if units == "normalized" else units

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError as error:
            raise ValueError(error) from None
        return name
