import torch

from app.settings import Settings
from worker import gpu_probe


def test_driver_without_a_usable_gpu_falls_back_to_the_cpu_with_the_cause(monkeypatch, caplog):
    monkeypatch.setattr(gpu_probe, "has_cuda_driver", lambda: True)
    assert gpu_probe.probe_gpu(Settings()) == torch.cuda.is_available()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not gpu_probe.probe_gpu(Settings())
    prefix, _, cause = caplog.messages[-1].partition(": ")
    assert prefix == "Jobs will use the CPU, because PyTorch cannot use the GPU"
    assert "NVIDIA" in cause or "CUDA" in cause
