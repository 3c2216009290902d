"""Tests whether this machine has a usable GPU, without loading PyTorch in the caller's process."""

import ctypes
import logging
import subprocess
import sys

from app.runtime.processes import build_module_command
from app.settings import Settings
lazy from models.training.hardware import Hardware

log = logging.getLogger(__name__)


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def probe_gpu(settings: Settings) -> bool:
    """Return whether jobs can use a GPU. If there is a driver and they cannot, log the cause."""
    if settings.device == "cpu" or not has_cuda_driver():
        return False
    result = subprocess.run(
        build_module_command(__name__), capture_output=True, text=True, check=False
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        log.warning("Jobs will use the CPU, because PyTorch cannot use the GPU: %s", cause)
    return result.returncode == 0


if __name__ == "__main__":
    sys.exit(Hardware.detect().cuda_error)
