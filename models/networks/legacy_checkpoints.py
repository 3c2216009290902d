"""Reads checkpoints from before PyTorch 1.6, such as torchreid's published ones.

PyTorch can read them only by executing pickled code. A file is five pickles (magic number, version,
system information, contents, storage keys), then each storage's length and values.
"""

import pickle
from collections import OrderedDict
from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple

import torch

_MAGIC_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# Globals that a training checkpoint may contain besides the weights.
_IGNORED_GLOBALS = (
    "torch.Size",
    "torch.device",
    "__builtin__.set",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "numpy.dtype",
    "_codecs.encode",
)


class _TensorView(NamedTuple):
    storage: str
    offset: int
    size: Sequence[int]
    stride: Sequence[int]


class _IgnoredObject:
    def __setstate__(self, state: object) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """An unpickler that maps an allowlist of globals to stubs and imports nothing."""

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, encoding="latin1")  # For files from Python 2.
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match f"{module}.{name}":
            case "collections.OrderedDict" | "collections.Counter":
                return OrderedDict
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda *arguments: _TensorView(*arguments[:4])
            case "torch._utils._rebuild_parameter" | "torch.nn.parameter.Parameter":
                return lambda view, *_: view
            case qualified_name if qualified_name in _IGNORED_GLOBALS:
                return lambda *_: _IgnoredObject()
            case _ if module in ("torch", "torch.cuda") and name in _DTYPES:
                return name
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")

    def persistent_load(self, persistent_id: Any) -> Any:
        _, storage_type, key, _, _, view_metadata = persistent_id
        if view_metadata is not None:
            raise pickle.UnpicklingError("storage views are not supported")
        self.dtypes[key] = _DTYPES[storage_type]
        return key


def _read_storage(file: BytesIO, dtype: torch.dtype) -> torch.Tensor:
    length = int.from_bytes(file.read(8), "little") * dtype.itemsize
    if len(data := bytearray(file.read(length))) < length:
        raise EOFError
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


def load_legacy_checkpoint(data: bytes) -> object:
    """Deserialize `data`. For a training checkpoint, return only its state dict."""
    file = BytesIO(data)
    magic_number, version, _ = (_Unpickler(file).load() for _ in range(3))
    if (magic_number, version) != (_MAGIC_NUMBER, _VERSION):
        raise pickle.UnpicklingError("wrong magic number or version for a PyTorch checkpoint")
    checkpoint = (unpickler := _Unpickler(file)).load()
    storages = {key: _read_storage(file, unpickler.dtypes[key]) for key in _Unpickler(file).load()}
    if not isinstance(checkpoint, dict):
        return checkpoint
    return {
        name: storages[value.storage].as_strided(value.size, value.stride, value.offset)
        if isinstance(value, _TensorView)
        else value
        for name, value in checkpoint.get("state_dict", checkpoint).items()
    }
