"""SPA's `paper` preset from VIPeR to Market-1501, with each of its stages left out in turn."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.gpu.harness import export_backbone, open_images, score_network
from benchmarks.support.report import Report
from models.datasets.market1501 import Market1501
from models.datasets.viper import Viper
from models.training.spa.method import Spa
from models.training.spa.settings import PAPER_BACKBONE
from models.training.task import TrainingTask

_ROWS = ["neither", "strans", "strain", "both"]


def main(
    viper: Path,
    market: Path,
    rows: Annotated[list[str], typer.Option("--stages")] = _ROWS,
    gan_steps: int | None = None,
    source_steps: int | None = None,
    minutes: float = 10_000,
) -> None:
    """The source is all of VIPeR, which is not tested. The options shorten the schedule."""
    report, [split], source = (
        Report(),
        Market1501().read_splits(market),
        Viper().read_splits(viper)[0],
    )
    source_images, _ = open_images(source.train + source.probes + source.gallery, labeled=True)
    step_limits = {"gan_steps": gan_steps, "source_steps": source_steps}
    with export_backbone(PAPER_BACKBONE) as network:
        task = TrainingTask(network, open_images(split.train)[0], source=source_images)
        for row in rows:
            method = Spa(preset="paper", stages=row, max_minutes=minutes, **step_limits)
            scores = score_network(method.fit(task).network_, split)
            is_full = row == "both"
            report.add(f"{row}: rank-1", 100 * scores.cmc[0], min_value=73.9 if is_full else None)
            report.add(f"{row}: mAP", 100 * scores.mean_ap, min_value=53.4 if is_full else None)
            print({key: value for key, value in method.report_.items() if key != "history"})
    report.finish()


if __name__ == "__main__":
    typer.run(main)
