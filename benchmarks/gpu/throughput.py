"""Training throughput at 256 x 128, beside a plain PyTorch DataLoader loop on the same network."""

import time
from itertools import islice
from pathlib import Path

import torch
import typer
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision.transforms import v2

from benchmarks.gpu.harness import export_backbone, open_images
from benchmarks.support.report import Report
from models.cpu_count import CPU_COUNT
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample
from models.estimator import ProgressUpdate
from models.networks.trainable import load_network
from models.training.hardware import Hardware
from models.training.supervised import Supervised
from models.training.task import StoredNetwork, TrainingTask

_WARMUP_STEPS = 20


class _AugmentedImages(Dataset[tuple[Tensor, int]]):
    def __init__(self, samples: list[Sample]) -> None:
        self._samples = samples
        self._transform = v2.Compose(
            [
                v2.Resize((256, 128)),
                v2.RandomHorizontalFlip(),
                v2.RandomCrop((256, 128), padding=10),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
                v2.RandomErasing(),
            ]
        )

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        sample = self._samples[index]
        return self._transform(Image.open(sample.path).convert("RGB")), sample.identity


def _read_clock() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def _time_engine(
    network: StoredNetwork, samples: list[Sample], batch_size: int, step_count: int
) -> float:
    step_index, times = 0, []

    def record_time(update: ProgressUpdate) -> bool:
        nonlocal step_index
        step_index += 1
        if step_index in (_WARMUP_STEPS, _WARMUP_STEPS + step_count):
            times.append(_read_clock())
        return len(times) == 2

    task = TrainingTask(network, open_images(samples, labeled=True)[0], on_progress=record_time)
    Supervised(batch_size=batch_size, height=256).fit(task)
    return batch_size * step_count / (times[1] - times[0])


def _time_plain_loop(
    network: StoredNetwork, samples: list[Sample], batch_size: int, step_count: int
) -> float:
    """The loop gets mixed precision, channels-last, pinned memory and a worker on each core."""
    backbone = load_network(network.spec, network.directory, for_training=True).module
    class_count = max(sample.identity for sample in samples) + 1
    module = nn.Sequential(backbone, nn.LazyLinear(class_count)).cuda().train()
    module(torch.zeros(2, 3, 256, 128, device="cuda"))
    module.to(memory_format=torch.channels_last)
    optimizer, hardware = torch.optim.AdamW(module.parameters(), 3.5e-4), Hardware.detect()
    sampler = RandomSampler(samples, num_samples=batch_size * (_WARMUP_STEPS + step_count))
    loader = DataLoader(
        _AugmentedImages(samples),
        batch_size,
        sampler=sampler,
        num_workers=CPU_COUNT,
        pin_memory=True,
    )
    batches, times = iter(loader), []
    for count in (_WARMUP_STEPS, step_count):
        for images, identities in islice(batches, count):
            images = images.cuda(non_blocking=True).contiguous(memory_format=torch.channels_last)
            with hardware.autocast():
                loss = nn.functional.cross_entropy(
                    module(images), identities.cuda(non_blocking=True)
                )
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            optimizer.zero_grad()
        times.append(_read_clock())
    return batch_size * step_count / (times[1] - times[0])


def main(market: Path, networks: list[str], batch_size: int = 128, steps: int = 200) -> None:
    """`networks` are timm names or files of weights."""
    report, [split] = Report(), Market1501().read_splits(market)
    print(Hardware.detect())
    for location in networks:
        with export_backbone(location) as network:
            plain_rate = _time_plain_loop(network, split.train, batch_size, steps)
            engine_rate = _time_engine(network, split.train, batch_size, steps)
        name = network.spec.architecture
        report.add(f"{name}, plain loop: images/s", plain_rate)
        report.add(f"{name}, reid: images/s", engine_rate, min_value=2500)
        report.add(f"{name}: ratio", engine_rate / plain_rate, min_value=2)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
