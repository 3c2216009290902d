"""Times a video from file to searchable, against a script of ByteTrack and torchreid.

The packages `trackers` and `torchreid` must be importable.
"""

import time
from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av
import httpx
import numpy as np
import supervision
import torch
import typer
from torchreid.utils import FeatureExtractor
from trackers import ByteTrackTracker

from benchmarks.support import torchreid_baseline
from benchmarks.support.client import create_gallery, run_fresh_service
from benchmarks.support.report import Report
from benchmarks.video import pets
from models.arrays import Floats, Pixels
from models.cpu_count import CPU_COUNT
from models.detection.base import Size, pad_to_size
from models.detection.graphs import read_graph
from models.detection.yolo import YoloxDetector, decode_yolox_rows
from models.extractors.runtime import core
from reid_client import Client

_WARM_UP_FRAMES = 5


class _SerialDetector(YoloxDetector):
    """The file at its own input size, with all cores on one frame."""

    def __init__(self, path: Path) -> None:
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        self._model = core.compile_model(read_graph(path), "CPU", options)
        self._size: Size = self._model.input().shape[3], self._model.input().shape[2]

    def predict_boxes(self, pixels: Pixels) -> tuple[Floats, Floats]:
        batch = pad_to_size(pixels, self._size)[..., ::-1].transpose(0, 3, 1, 2)
        return decode_yolox_rows(self._model(batch.astype(np.float32))[0][0], self._size)


def _run_script(
    path: Path,
    detector: _SerialDetector,
    extractor: FeatureExtractor,
    max_frames: int | None = None,
) -> tuple[float, list[list[pets.TimedBox]]]:
    """Detect in every frame, track, and embed every tracked box. Return the time and the paths."""
    start_time, tracker, paths = time.perf_counter(), ByteTrackTracker(), defaultdict(list)
    with av.open(path) as container:
        for index, frame in enumerate(islice(container.decode(video=0), max_frames)):
            pixels = frame.to_ndarray(format="rgb24")
            detections = detector.detect_people(
                (frame.width, frame.height),
                lambda size, frame=frame: frame.reformat(*size, "rgb24").to_ndarray(),  # type: ignore[misc]
            )
            tracked_detections = tracker.update(
                supervision.Detections(detections.boxes, confidence=detections.scores)
            )
            tracked_detections = tracked_detections[tracked_detections.tracker_id >= 0]
            corners = tracked_detections.xyxy.round().astype(int)
            if crops := [pixels[top:bottom, left:right] for left, top, right, bottom in corners]:
                extractor(crops)
            for track_id, box in zip(
                tracked_detections.tracker_id, tracked_detections.xyxy, strict=True
            ):
                paths[track_id].append(pets.TimedBox(index, box))
    return time.perf_counter() - start_time, list(paths.values())


def _time_import(service: httpx.Client, path: Path) -> float:
    with Client(str(service.base_url), gallery=create_gallery(service)) as client:
        start_time = time.perf_counter()
        result = client.wait(client.upload_video(path))
        client.match_batch([{"image": next(client.images()).id}])
        seconds = time.perf_counter() - start_time
        client.wait(result["link_job"])  # So that it does not slow the next run.
    return seconds


def main(
    frames: Path, annotation: Path, detector: Path, weights: Path, videos: Path, rounds: int = 3
) -> None:
    """DETECTOR is a YOLOX file, and WEIGHTS an OSNet x0.25 checkpoint.

    The script runs once, after a warm-up. The import, which is shorter, runs `rounds` times.
    """
    report, path = Report(), pets.encode_view(frames, 1, videos)
    torch.set_num_threads(CPU_COUNT)
    with TemporaryDirectory() as directory:
        checkpoint = torchreid_baseline.save_checkpoint(
            "osnet_x0_25", weights, Path(directory, "a.pth")
        )
        extractor = FeatureExtractor("osnet_x0_25", str(checkpoint), device="cpu", verbose=False)
        serial_detector = _SerialDetector(detector)
        _run_script(path, serial_detector, extractor, max_frames=_WARM_UP_FRAMES)
        script_seconds, paths = _run_script(path, serial_detector, extractor)
        with run_fresh_service(weights, REID_DETECTOR=detector) as service:
            service_seconds = median(_time_import(service, path) for _ in range(rounds))
    ground_truth = pets.read_annotation(annotation)
    report.add("script: IDF1", pets.compute_idf1(ground_truth, paths, list(ground_truth)))
    report.add("script: seconds, with its models loaded", script_seconds)
    report.add("POST /videos: seconds to the first search", service_seconds)
    report.add("ratio", script_seconds / service_seconds, min_value=4)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
