"""Measures the tracks of view 1, and the people that four views yield with no labels."""

from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import typer

from app.settings import Settings
from app.video.files import VideoFile
from benchmarks.support.client import run_fresh_service
from benchmarks.support.report import Report
from benchmarks.video import pets
from models.detection.yolo import open_yolo
from models.tracking import DEFAULT_FRAME_RATE
from models.tracking.pipeline import track_people
from models.tracking.tracker import Tracker
from tests.support.api_calls import list_all_items
from tests.support.service import run_reid_checked

_VIEWS = (1, 5, 6, 8)


def _track_video(path: Path, detector: Path) -> tuple[dict[int, list[pets.TimedBox]], list[int]]:
    """Return every box of each track that has a crop, and the sampled frames' indices."""
    paths, stored_numbers = defaultdict(list), set()
    with closing(VideoFile(path, Settings())) as video:
        frames = list(video.read_frames(DEFAULT_FRAME_RATE))
        tracker = Tracker()
        for segment in track_people(frames, open_yolo(detector), tracker):
            tracker.reload_state()
            for update in segment.updates:
                stored_numbers |= {update.number} if update.crops else set()
                for item in update.observations:
                    frame = round(item.seconds * pets.FRAME_RATE)
                    paths[update.number].append(pets.TimedBox(frame, item.box))
    indices = [round(frame.seconds * pets.FRAME_RATE) for frame in frames]
    return {number: paths[number] for number in stored_numbers}, indices


def _read_crop_box(record: dict[str, Any]) -> pets.TimedBox:
    x, y, width, height = record["metadata"]["box"]
    frame = round(record["metadata"]["offset_seconds"] * pets.FRAME_RATE)
    return pets.TimedBox(frame, np.array([x, y, x + width, y + height], np.float32))


def main(frames: Path, annotation: Path, detector: Path, weights: Path, videos: Path) -> None:
    """FRAMES has the View_00N directories. They are encoded into VIDEOS, once."""
    report, ground_truth = Report(), pets.read_annotation(annotation)
    files = [pets.encode_view(frames, view, videos) for view in _VIEWS]
    paths, sampled_frames = _track_video(files[0], detector)
    sampled_idf1 = pets.compute_idf1(ground_truth, list(paths.values()), sampled_frames)
    report.add("view 1: IDF1 on the sampled frames", sampled_idf1, min_value=0.8)
    full_paths = list(map(pets.interpolate_path, paths.values()))
    full_idf1 = pets.compute_idf1(ground_truth, full_paths, list(ground_truth))
    report.add("view 1: IDF1 on all frames, interpolated", full_idf1, min_value=0.8)

    with run_fresh_service(weights, REID_DETECTOR=detector, REID_JOB_NICENESS=0) as client:
        options = "--start", "2009-01-01T12:34:00Z", "--url", client.base_url
        print(run_reid_checked("import", videos, "--pattern", "view{camera}.mp4", *options), end="")
        records = list_all_items(client, camera="1")
        tracks, people = list_all_items(client, "/tracks"), list_all_items(client, "/people")
    outcomes: Counter[str] = Counter()
    for record in records:
        person = pets.find_person(ground_truth, _read_crop_box(record))
        main_person = pets.find_main_person(ground_truth, paths[int(record["track"].split("-")[1])])
        outcomes[
            "unmatched" if person is None else "main" if person == main_person else "other"
        ] += 1
    report.add("view 1: stored crops", len(records))
    report.add("view 1: crops that match no annotated box", outcomes["unmatched"])
    purity = outcomes["main"] / (outcomes["main"] + outcomes["other"])
    report.add("view 1: matched crops of their track's main person", purity, min_value=0.95)
    report.add("view 1: the same, of all crops", outcomes["main"] / len(records))
    report.add("four views: tracks", len(tracks))
    report.add("four views: tracks with no person", sum(not item["person_id"] for item in tracks))
    report.add("four views: people, of a true 10", len(people), min_value=9, max_value=13)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
