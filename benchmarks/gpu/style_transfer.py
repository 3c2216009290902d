"""Whether STrans helps an ImageNet network that trains on Market-1501 and is tested elsewhere."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from PIL import Image

from benchmarks.gpu.harness import export_backbone, open_images, score_network
from benchmarks.support.report import Report
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample, Split
from models.datasets.viper import Viper
from models.training.spa.method import Spa
from models.training.spa.settings import PAPER_BACKBONE
from models.training.task import TrainingTask


def crop_pets(frames: Path, boxes_path: Path, output_directory: Path) -> Split:
    """Train on the first half of PETS09-S2L1's frames, and test on the second half."""
    with boxes_path.open(newline="") as file:
        boxes = [{key: int(value) for key, value in row.items()} for row in csv.DictReader(file)]
    middle_frame = np.median([box["frame"] for box in boxes])
    train, test = list[Sample](), list[Sample]()
    for index, box in enumerate(boxes):
        frame_path = frames / f"View_{box['view']:03}" / f"frame_{box['frame']:04}.jpg"
        corners = box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]
        Image.open(frame_path).crop(corners).save(path := output_directory / f"{index}.png")
        sample = Sample(path, box["person"], box["view"])
        (train if box["frame"] < middle_frame else test).append(sample)
    return Split(train, test, test, drop_same_camera=True)


def main(
    market: Path,
    viper: Path,
    pets_frames: Path,
    pets_boxes: Path,
    preset: str = "paper",
    gan_steps: int | None = None,
    source_steps: int | None = None,
    seed: int = 0,
) -> None:
    """The generator sees each target's training images, without their labels."""
    report, [source] = Report(), Market1501().read_splits(market)
    source_images, _ = open_images(source.train, labeled=True)
    settings = {"preset": preset, "gan_steps": gan_steps, "source_steps": source_steps}
    with TemporaryDirectory() as directory, export_backbone(PAPER_BACKBONE) as network:
        targets = {
            "VIPeR": Viper().read_splits(viper)[0],
            "PETS": crop_pets(pets_frames, pets_boxes, Path(directory)),
        }

        def train_network(split: Split, stages: str) -> Spa:
            images, _ = open_images(split.train)
            task = TrainingTask(network, images, source=source_images, seed=seed)
            return Spa(stages=stages, max_minutes=10_000, **settings).fit(task)

        baseline = train_network(targets["VIPeR"], "neither")
        for name, split in targets.items():
            translated = train_network(split, "strans")
            print(name, translated.report_["translation"], translated.report_["stages"])
            for row, method in (("untranslated", baseline), ("translated", translated)):
                scores = score_network(method.network_, split)
                report.add(f"{name}, {row}: rank-1", 100 * scores.cmc[0])
                report.add(f"{name}, {row}: mAP", 100 * scores.mean_ap)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
