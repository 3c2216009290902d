"""Opens the detector that REID_DETECTOR names, downloading and exporting it on first use."""

import hashlib
import logging
import threading
from functools import cache
from pathlib import Path

from filelock import FileLock
lazy from huggingface_hub import snapshot_download

from app.registry.model_files import create_staging_directory, run_export_process
from app.settings import Settings
from models.detection.base import Detector
from models.errors import ModelError
from models.extractors.hub_files import download_hub_file
from models.extractors.sources import Source
lazy from models.detection.silhouettes import SilhouetteDetector
lazy from models.detection.transformer import open_exported_detector
lazy from models.detection.yolo import open_yolo

DEFAULT_DETECTOR = "ustc-community/dfine-nano-coco"
FALLBACK_DETECTOR = "facebook/detr-resnet-50"
DEMO_DETECTOR = "silhouettes"
FALLBACK_WARNING = (
    f"Using the detector {FALLBACK_DETECTOR}, which is slow on a CPU, because {DEFAULT_DETECTOR} "
    "cannot be downloaded. REID_DETECTOR can name a faster one, such as a YOLOX ONNX file"
)

log = logging.getLogger(__name__)
_load_lock = threading.Lock()


class _DownloadError(ModelError):
    """The hub is unreachable, or rejects the request."""


def can_run_on_gpu(settings: Settings) -> bool:
    """Return whether the detector is a Transformers model, which PyTorch can run."""
    location = settings.detector or DEFAULT_DETECTOR
    return location != DEMO_DETECTOR and not location.lower().endswith(".onnx")


def _download_checkpoint(name: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except Exception as error:  # The hub's client raises many types.
        cause = str(error).strip().partition("\n")[0]
        raise _DownloadError(f"cannot download the detector {name}: {cause}") from error


def _open_transformer(location: str, checkpoint_directory: Path | None, store: Path) -> Detector:
    # A hub name has no files here, and a directory is exported again when its files change.
    files = sorted(checkpoint_directory.iterdir()) if checkpoint_directory else []
    version = [(str(file.resolve()), file.stat().st_mtime_ns) for file in files]
    directory = store / hashlib.sha256(f"{version or location}".encode()).hexdigest()[:20]
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(store / "export.lock"):
        if not directory.exists():
            name = checkpoint_directory.name if checkpoint_directory else location
            checkpoint_directory = checkpoint_directory or _download_checkpoint(location)
            log.info("Preparing the detector %s, once.", name)
            with create_staging_directory(directory) as staging_directory:
                arguments = name, checkpoint_directory.absolute()
                run_export_process(
                    "worker.export_detector", staging_directory, f"the detector {name}", *arguments
                )
                staging_directory.rename(directory)
    return open_exported_detector(directory)


@cache
def _open_detector(location: str | None, store: Path) -> Detector:
    if location is None:
        try:
            return _open_transformer(DEFAULT_DETECTOR, None, store)
        except _DownloadError as error:
            log.warning("%s (%s)", FALLBACK_WARNING, error)
            return _open_transformer(FALLBACK_DETECTOR, None, store)
    if location == DEMO_DETECTOR:
        return SilhouetteDetector()
    source = Source(location=location)
    path = download_hub_file(source.hub_file) if source.hub_file else source.path
    if path is None or path.is_dir():
        return _open_transformer(location, path, store)
    if not path.exists():
        raise ModelError(f"REID_DETECTOR: there is no file {path}")
    return open_yolo(path)


def get_detector(settings: Settings) -> Detector:
    """Return the configured detector, which each process loads once."""
    with _load_lock:
        return _open_detector(settings.detector, settings.data_dir / "detectors")
