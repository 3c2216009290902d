"""The source of a network: a local file, or a name on the Hugging Face hub."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict
lazy import onnx
lazy from google.protobuf.message import DecodeError

from models.errors import ModelError
from models.lfs_pointers import reject_lfs_pointer

HUB_FILE = "hf://"
DEFAULT_MODEL = "osnet-ain"
_ALIASES = {
    DEFAULT_MODEL: f"{HUB_FILE}kaiyangzhou/osnet/osnet_ain_x1_0_msmt17_256x128_amsgrad_ep50_"
    "lr0.0015_coslr_b64_fb10_softmax_labsmth_flip_jitter.pth"
}
_SUFFIX = re.compile(r"\.(safetensors|onnx|pt|pth|pth\.tar(-\d+)?|bin|ckpt)$", re.IGNORECASE)


class Source(BaseModel):
    """A user-specified network location, with its loading options.

    Attributes:
        location: a file's path, `osnet-ain`, `hf://OWNER/REPOSITORY/FILE`, or a timm name.
        architecture: the timm architecture that a file of weights belongs to.
        preprocessing: fields of `Preprocessing`. An ONNX file needs them; others have defaults.
    """

    model_config = ConfigDict(frozen=True)

    location: str
    architecture: str | None = None
    preprocessing: dict[str, Any] = {}

    @property
    def hub_file(self) -> str | None:
        location = _ALIASES.get(self.location, self.location)
        return location.removeprefix(HUB_FILE) if location.startswith(HUB_FILE) else None

    @property
    def path(self) -> Path | None:
        """The local path, or None for a hub name. A path-like location is never sent to the hub."""
        if self.hub_file:
            return None
        path = Path(self.location)
        with suppress(RuntimeError):  # A tilde that names no user is part of the file's name.
            path = path.expanduser()
        is_path_like = _SUFFIX.search(self.location) or not re.fullmatch(
            r"\w[\w.-]*(/\w[\w.-]*)?", self.location
        )
        return path if is_path_like or path.exists() else None

    @property
    def licence_terms(self) -> str | None:
        if (self.hub_file or "").startswith("kaiyangzhou/osnet/"):
            return "Their author, Kaiyang Zhou, limits these weights to research."
        return None

    @property
    def suggested_name(self) -> str:
        stem = _SUFFIX.sub("", Path(self.location).name)
        return re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:80] or "model"

    def compute_fingerprint(self) -> str:
        """Return a hash of the weights and options, independent of the file's path."""
        contents = self.hub_file or self.location
        if self.path:
            digest = hashlib.sha256()
            try:
                reject_lfs_pointer(self.path)
                for path in (self.path, *self._list_external_data(self.path)):
                    reject_lfs_pointer(path)
                    with path.open("rb") as file:
                        digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise ModelError(f"cannot read {error.filename}: {error.strerror}") from error
            contents = digest.hexdigest()
        options = dict(sorted(self.preprocessing.items()))
        canonical_source = self.model_copy(update={"location": contents, "preprocessing": options})
        return hashlib.sha256(canonical_source.model_dump_json().encode()).hexdigest()[:20]

    @staticmethod
    def _list_external_data(path: Path) -> list[Path]:
        """Return the external data files of the ONNX graph at `path`."""
        if path.suffix.lower() != ".onnx":
            return []

        try:
            tensors = onnx.load(path, "protobuf", load_external_data=False).graph.initializer
        except DecodeError as error:
            raise ModelError(f"{path.name} is damaged, or is not an ONNX file") from error
        names = {
            entry.value
            for tensor in tensors
            for entry in tensor.external_data
            if entry.key == "location"
        }
        return [path.parent / name for name in sorted(names)]
