"""Compares training throughput with torchreid's, for the same network, batch and image size.

Both read JPEG files, flip, shift and erase, and take an optimiser's step. Runs alternate, each
in its own process, since reid tunes the process's allocator.
"""

import contextlib
import io
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
lazy import torchreid

from benchmarks.gpu.harness import export_backbone, open_images
from benchmarks.support.report import Report
from models.datasets.market1501 import Market1501
from models.estimator import ProgressUpdate
from models.training.supervised import Supervised
from models.training.task import TrainingTask

_BATCH_SIZE = 32
_WARMUP_STEPS = 5
# reid embeds all images before its first step. That time is excluded.
_IMAGE_COUNT = 2000


def _compute_throughput(times: list[float]) -> float:
    return _BATCH_SIZE * (len(times) - 1 - _WARMUP_STEPS) / (times[-1] - times[_WARMUP_STEPS])


def _time_reid(root: Path, weights: Path, step_count: int) -> float:
    [split] = Market1501().read_splits(root)
    images, _ = open_images(split.train[:_IMAGE_COUNT], labeled=True)
    times: list[float] = []

    def record_time(step: ProgressUpdate) -> bool:
        times.append(time.perf_counter())
        return len(times) > _WARMUP_STEPS + step_count

    with export_backbone(str(weights)) as network:
        task = TrainingTask(network, images, device="cpu", on_progress=record_time)
        Supervised(batch_size=_BATCH_SIZE, height=256).fit(task)
    return _compute_throughput(times)


def _time_torchreid(root: Path, architecture: str, worker_count: int, step_count: int) -> float:
    times = []
    with TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        Path(directory, "market1501").mkdir()
        Path(directory, "market1501", "Market-1501-v15.09.15").symlink_to(root.absolute())
        data_manager = torchreid.data.ImageDataManager(
            root=directory,
            sources="market1501",
            batch_size_train=_BATCH_SIZE,
            transforms=["random_flip", "random_crop", "random_erase"],
            workers=worker_count,
            use_gpu=False,
        )
        network = torchreid.models.build_model(
            architecture, data_manager.num_train_pids, pretrained=False
        )
        optimiser = torchreid.optim.build_optimizer(network)
        engine = torchreid.engine.ImageSoftmaxEngine(
            data_manager, network, optimiser, use_gpu=False
        )
        engine.set_model_mode("train")
        for batch in islice(data_manager.train_loader, _WARMUP_STEPS + step_count + 1):
            engine.forward_backward(batch)
            times.append(time.perf_counter())
    return _compute_throughput(times)


def main(
    root: Path, weights: Path, architecture: str = "osnet_x0_25", steps: int = 20, turns: int = 2
) -> None:
    """Report torchreid's best run, with either in-process or worker-process data loading."""
    reid_rates, torchreid_rates = [], []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for run_index in range(turns):
            reid_rates.append(pool.submit(_time_reid, root, weights, steps).result())
            torchreid_rates.append(
                pool.submit(_time_torchreid, root, architecture, run_index % 2, steps).result()
            )
    report, torchreid_rate = Report(), max(torchreid_rates)
    report.add("torchreid, its best run: images/s", torchreid_rate)
    report.add("reid, its median run: images/s", statistics.median(reid_rates))
    report.add("ratio", statistics.median(reid_rates) / torchreid_rate, min_value=2)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
