"""The input format of a network, and the precision at which it runs."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

Precision = Literal["auto", "float32"]
ImageSide = Annotated[int, Field(ge=16, le=1024)]
PositiveStd = Annotated[FiniteFloat, Field(gt=0)]
# The options of `reid models add` that give a network pixels from 0 to 255.
RAW_PIXEL_OPTIONS = "--mean 0,0,0 --std 0.00392157,0.00392157,0.00392157"


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Preprocessing(FrozenModel):
    """A network's input format: the resized crop as (value / 255 - mean) / std.

    `mean` and `std` follow the order of `channels`.
    """

    height: ImageSide
    width: ImageSide
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    std: tuple[PositiveStd, PositiveStd, PositiveStd]
    channels: Literal["rgb", "bgr"] = "rgb"
    layout: Literal["nchw", "nhwc"] = "nchw"
    resample: Literal["bilinear", "bicubic"] = "bilinear"
