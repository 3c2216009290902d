"""Selects the GPU of a running job."""

from worker.attempt import JobProcess
from worker.gpu_probe import has_cuda_driver
lazy from models.training.hardware import Hardware

# Below this image count, the CPU finishes in less time than importing PyTorch takes.
MIN_GPU_IMAGES = 1000


def find_gpu(job: JobProcess) -> Hardware | None:
    """Return the GPU that the job may use. If PyTorch cannot use the device, log the cause."""
    if job.context.settings.device == "cpu" or not has_cuda_driver():
        return None
    hardware = Hardware.detect()
    if hardware.cuda_error:
        job.log(f"Using the CPU, because PyTorch cannot use the GPU: {hardware.cuda_error}")
    return hardware if hardware.is_gpu else None
