"""JSON-serializable extractor specifications, each of which can load its extractor."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Literal, get_args

from pydantic import Field

from models.errors import ModelError
from models.extractors.preprocessing import FrozenModel, Precision, Preprocessing
lazy from models.extractors.base import Extractor
lazy from models.extractors.network import Network

DescriptorName = Literal["gog", "lomo", "whos"]

NETWORK_FILE = "network.onnx"
WEIGHTS_FILE = "weights.safetensors"
# Training changes a network's last layers. These architecture suffixes record the change.
NECK, PCB = "+neck", "+pcb"

_DESCRIPTOR_CLASSES = {
    "gog": "models.extractors.gog:Gog",
    "lomo": "models.extractors.lomo:Lomo",
    "whos": "models.extractors.whos:Whos",
}


class DescriptorSpec(FrozenModel):
    """A hand-crafted descriptor."""

    kind: DescriptorName

    def open(self, store: Path, precision: Precision = "auto") -> Extractor:
        extractor: Extractor = resolve_name(_DESCRIPTOR_CLASSES[self.kind])()
        return extractor


class NetworkSpec(FrozenModel):
    """An ONNX network, stored in the subdirectory `folder` of the model store."""

    kind: Literal["network"] = "network"
    architecture: str
    folder: str
    preprocessing: Preprocessing

    @property
    def backbone(self) -> str:
        return self.architecture.removesuffix(NECK).removesuffix(PCB)

    @property
    def is_fine_tuned(self) -> bool:
        """Whether this service fine-tuned the network."""
        return self.architecture.endswith((NECK, PCB))

    @property
    def is_trainable(self) -> bool:
        """Whether PyTorch weights exist. A network that was imported as ONNX has none."""
        return self.architecture != "onnx"

    @property
    def is_reid_trained(self) -> bool:
        """Whether it was trained for re-identification: a timm backbone only once fine-tuned."""
        return self.is_fine_tuned or not self.architecture.startswith("timm:")

    def open(self, store: Path, precision: Precision = "auto") -> Extractor:
        return Network(store / self.folder / NETWORK_FILE, self.preprocessing, precision=precision)


class OutsideSpec(FrozenModel):
    """A placeholder for an external model, whose vectors the user computes and uploads."""

    kind: Literal["outside"] = "outside"

    def open(self, store: Path, precision: Precision = "auto") -> Extractor:
        raise ModelError("an external model cannot be run: the service stores only its vectors")


# `open` imports lazily because Numba and OpenVINO each take hundreds of milliseconds to load.
ExtractorSpec = Annotated[DescriptorSpec | NetworkSpec | OutsideSpec, Field(discriminator="kind")]

DESCRIPTORS: dict[str, ExtractorSpec] = {
    name: DescriptorSpec(kind=name) for name in get_args(DescriptorName)
}
