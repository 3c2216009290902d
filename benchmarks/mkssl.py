"""MKSSL and its baselines: the paper's VIPeR table, and the cost of a fit on Market-1501."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import typer
from PIL import Image

from benchmarks.support.report import Report
from models.arrays import Doubles, Floats
from models.cpu_count import CPU_COUNT
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample, Split, read_partitions
from models.datasets.viper import Viper
from models.estimator import Estimator
from models.evaluation.metrics import score_rankings
from models.evaluation.split_scoring import get_labels
from models.extractors.spec import DESCRIPTORS
from models.learning.examples import Descriptor, LabelArrays
from models.learning.mkfsl import Mkfsl
from models.learning.mksda import Mksda
from models.learning.mkssl.estimator import Mkssl
from models.learning.protocol import mask_labels
from models.learning.xqda import Xqda
from models.reranking.mrank import MRank
from tests.support.processes import read_memory_bytes

LABEL_RATIO = 1 / 3
cli = typer.Typer()


def extract_descriptor(name: str, samples: Sequence[Sample]) -> Descriptor:
    """Extract descriptor `name` for `samples`, in float16 like a training job."""
    extractor = DESCRIPTORS[name].open(Path())
    values = np.empty((len(samples), sum(extractor.parts)), dtype=np.float16)

    def extract_row(row: int) -> None:
        with Image.open(samples[row].path) as image:
            values[row] = extractor.describe(extractor.prepare(image.convert("RGB"))[None])[0]

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(extract_row, range(len(samples))))
    return Descriptor(values, extractor.parts)


@dataclass(frozen=True)
class Trial:
    """An estimator fitted on one split, with that split's test descriptors."""

    estimator: Estimator[Any]
    seconds: float
    split: Split
    probes: list[Descriptor]
    gallery: list[Descriptor]

    def compute_cmc(self, distances: Floats | Doubles) -> Doubles:
        order = np.argsort(distances, axis=1, kind="stable")
        test_labels = get_labels(self.split.probes), get_labels(self.split.gallery)
        return 100 * score_rankings(order, *test_labels, drop_same_camera=False).cmc

    def compute_native_cmc(self) -> Doubles:
        return self.compute_cmc(self.estimator.distances(self.probes, self.gallery))

    def compute_served_cmc(self) -> Doubles:
        transform = self.estimator.transform
        return self.compute_cmc(-transform(self.probes) @ transform(self.gallery).T)

    def compute_reranked_cmc(self) -> Doubles:
        distances = (
            self.estimator.distances(descriptors, self.gallery)
            for descriptors in (self.probes, self.gallery)
        )
        return self.compute_cmc(-MRank().scores(*distances))


class Protocol:
    """VIPeR's splits, with each image's descriptors extracted once."""

    def __init__(self, root: Path, splits: Path, names: Sequence[str]) -> None:
        self._partitions = read_partitions(splits)
        self._splits = Viper().read_splits(root, partitions=self._partitions)
        samples = [sample for view in Viper().read_views(root) for sample in view]
        self._rows = {sample: row for row, sample in enumerate(samples)}
        self._features = {name: extract_descriptor(name, samples) for name in names}

    def _select_descriptors(self, names: str, samples: Sequence[Sample]) -> list[Descriptor]:
        rows = [self._rows[sample] for sample in samples]
        descriptors = (self._features[name] for name in names.split("+"))
        return [Descriptor(descriptor.values[rows], descriptor.parts) for descriptor in descriptors]

    def iter_trials(self, estimator: Estimator[Any], ratio: float, names: str) -> Iterator[Trial]:
        """Yield one trial per split. Each refits `estimator` and invalidates the previous trial."""
        rng = np.random.default_rng(0)
        for partition, split in zip(self._partitions, self._splits, strict=True):
            order, train_labels = mask_labels(split.train, partition.train, ratio, rng)
            train_descriptors = self._select_descriptors(
                names, [split.train[index] for index in order]
            )
            test_descriptors = (
                self._select_descriptors(names, samples)
                for samples in (split.probes, split.gallery)
            )
            yield Trial(
                estimator,
                _time_fit(estimator, train_descriptors, train_labels),
                split,
                *test_descriptors,
            )

    def compute_rank1(
        self, estimator: Estimator[Any], ratio: float = LABEL_RATIO, names: str = "gog"
    ) -> float:
        return float(
            np.mean(
                [
                    trial.compute_native_cmc()[0]
                    for trial in self.iter_trials(estimator, ratio, names)
                ]
            )
        )


def _time_fit(
    estimator: Estimator[Any], train_descriptors: list[Descriptor], train_labels: LabelArrays
) -> float:
    start_time = time.perf_counter()
    estimator.fit(train_descriptors, train_labels.identities, cameras=train_labels.cameras)
    return time.perf_counter() - start_time


def _report_targets(report: Report, protocol: Protocol) -> None:
    for name, estimator, ratio, published_rank1 in (
        ("MKFSL, all labels", Mkfsl(), 1, 51.0),
        ("MKFSL, 1/3", Mkfsl(), LABEL_RATIO, 29.0),
        ("XQDA, all labels", Xqda(), 1, 49.7),
    ):
        runs = [
            (trial.compute_native_cmc(), trial.compute_served_cmc())
            for trial in protocol.iter_trials(estimator, ratio, "gog")
        ]
        native_cmc, served_cmc = np.mean(runs, axis=0)
        report.add(f"{name}: rank-1", native_cmc[0])
        report.add(
            f"{name}: gap to the paper's {published_rank1}",
            abs(native_cmc[0] - published_rank1),
            max_value=1.5,
        )
        report.add(f"{name}: rank-20", native_cmc[19])
        report.add(f"{name}: rank-1 of the served vectors", served_cmc[0])

    curves, seconds = [], []
    for trial in protocol.iter_trials(Mkssl(), LABEL_RATIO, "gog"):
        curves.append(
            (trial.compute_native_cmc(), trial.compute_served_cmc(), trial.compute_reranked_cmc())
        )
        seconds.append(trial.seconds)
    native_cmc, served_cmc, reranked_cmc = np.mean(curves, axis=0)
    report.add("MKSSL, 1/3: rank-1", native_cmc[0], min_value=30.5)
    report.add("MKSSL, 1/3: rank-20", native_cmc[19])
    report.add("MKSSL, 1/3: rank-1 of the served vectors", served_cmc[0])
    report.add("MKSSL, 1/3: median seconds per fit", float(np.median(seconds)), max_value=0.5)
    report.add("MKSSL-MRank, 1/3: rank-1", reranked_cmc[0])
    report.add("MKSSL-MRank, 1/3: rank-20", reranked_cmc[19])


def _report_variants(report: Report, protocol: Protocol) -> None:
    methods: dict[str, Estimator[Any]] = {
        "MKFSL": Mkfsl(),
        "XQDA": Xqda(),
        "MKSDA": Mksda(),
        "MKSSL": Mkssl(),
        "MKSSL(1st)": Mkssl(rounds=1),
        "MKSSL, linear": Mkssl(kernel="linear"),
        "MKSSL, pairs=or": Mkssl(pairs="or"),
        "MKSSL, pairs=mutual": Mkssl(pairs="mutual"),
    }
    for name, estimator in methods.items():
        for denominator in (7, 5, 3):
            report.add(
                f"{name}, 1/{denominator}: rank-1",
                protocol.compute_rank1(estimator, 1 / denominator),
            )
    for names in ("lomo", "whos", "gog+whos"):
        for name in ("MKFSL", "MKSSL"):
            report.add(
                f"{name}, 1/3, {names}: rank-1",
                protocol.compute_rank1(methods[name], LABEL_RATIO, names),
            )
        report.add(f"XQDA, all labels, {names}: rank-1", protocol.compute_rank1(Xqda(), 1, names))


def _report_sweeps(report: Report, protocol: Protocol) -> None:
    sweeps: list[dict[str, Any]] = [
        {"rounds": 0},
        *(
            {"pairs": pair_rule, "rounds": round_count}
            for pair_rule in ("assignment", "or", "mutual")
            for round_count in (1, 2, 3)
        ),
        *({"eta": eta} for eta in (0.01, 0.1, 0.3, 3, 10)),
        *({"pairs": pairs, "k": k} for pairs in ("or", "mutual") for k in (1, 3, 5, 10)),
    ]
    for settings in sweeps:
        name = ", ".join(f"{key}={value}" for key, value in settings.items())
        report.add(f"MKSSL, 1/3, {name}: rank-1", protocol.compute_rank1(Mkssl(**settings)))


@cli.command()
def viper(root: Path, splits: Path, targets_only: bool = False) -> None:
    """Report the mean accuracy over SPLITS. The first identities of each split are labelled."""
    names = ["gog"] if targets_only else ["gog", "lomo", "whos"]
    report, protocol = Report(), Protocol(root, splits, names)
    for report_section in (
        (_report_targets,) if targets_only else (_report_targets, _report_variants, _report_sweeps)
    ):
        report_section(report, protocol)
    report.finish()


def _measure_fit(
    file: Path, parts: tuple[int, ...], train_labels: LabelArrays
) -> tuple[float, float]:
    """Return the fit time in seconds, and the peak memory in GB including the mapped file."""
    seconds = _time_fit(Mkssl(), [Descriptor(np.load(file, mmap_mode="r"), parts)], train_labels)
    return seconds, read_memory_bytes("self") / 1e9


@cli.command()
def cost(market: Path) -> None:
    """Measure a fit on GOG with a third of the identities labelled, in a subprocess, on Linux."""
    report, [split] = Report(), Market1501().read_splits(market)
    gog = extract_descriptor("gog", split.train)
    for samples in (split.train[:1300], split.train):
        order, train_labels = mask_labels(samples, None, LABEL_RATIO, np.random.default_rng(0))
        with (
            TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            file = Path(directory, "gog.npy")
            np.save(file, gog.values[order])
            seconds, gigabytes = pool.submit(_measure_fit, file, gog.parts, train_labels).result()
        report.add(f"{len(samples)} images: seconds", seconds)
        report.add(f"{len(samples)} images: peak GB", gigabytes, max_value=2.5)
    report.finish()


if __name__ == "__main__":
    cli()
