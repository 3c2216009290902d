"""The device and the floating-point type that a network runs in."""

import ctypes
import platform
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor

from models.cpu_count import CPU_COUNT

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_CACHE_MEMORY_FRACTION = 0.3


def _probe_cuda() -> str | None:
    """Run a convolution on the GPU. Return the error message, or None if it succeeds."""
    try:
        with warnings.catch_warnings(action="ignore"):
            inputs = torch.ones(1, 8, 4, 4, device="cuda")
            torch.conv2d(inputs, inputs).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0][:200]
    return None


@dataclass(frozen=True)
class Hardware:
    """A device and its settings.

    Attributes:
        dtype: the mixed-precision type, or float32 for none.
        cache_bytes: the device memory that a cache of decoded images may use.
        cuda_error: why PyTorch cannot use a GPU, if one was requested.
    """

    device: torch.device
    dtype: torch.dtype
    cache_bytes: int = 0
    cuda_error: str | None = None

    @classmethod
    def detect(cls, requested: Literal["auto", "cpu"] = "auto") -> Hardware:
        """Select the GPU if `requested` is "auto" and PyTorch can run on it, or else the CPU."""
        cuda_error = _probe_cuda() if requested == "auto" else None
        if requested == "auto" and cuda_error is None:
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            dtype = torch.bfloat16 if has_bfloat16 else torch.float16
            cache_bytes = int(_CACHE_MEMORY_FRACTION * torch.cuda.mem_get_info()[0])
            return cls(torch.device("cuda"), dtype, cache_bytes)
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        return cls(torch.device("cpu"), dtype, cuda_error=cuda_error)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def inference_batch_size(self) -> int:
        return 256 if self.is_gpu else 32

    def __str__(self) -> str:
        name = torch.cuda.get_device_name() if self.is_gpu else "the CPU"
        return f"{name}, in {str(self.dtype).removeprefix('torch.')}"

    def autocast(self, *, enabled: bool = True) -> torch.autocast:
        # A CUDA graph cannot capture autocast's cache of converted weights.
        enabled = enabled and self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype, enabled, cache_enabled=False)

    def copy_to_device(self, array: NDArray[Any]) -> Tensor:
        """Copy `array` to the device without waiting for queued kernels."""
        tensor = torch.tensor(array)
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.is_gpu else tensor

    def configure_process(self) -> None:
        """Limit threads to the container's cores, and stop glibc from releasing freed memory.

        Otherwise every large activation is mapped and zeroed again in each step.
        """
        torch.set_num_threads(min(torch.get_num_threads(), CPU_COUNT))
        if platform.libc_ver()[0] == "glibc":
            for threshold in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
                ctypes.CDLL(None).mallopt(threshold, 2**30)
