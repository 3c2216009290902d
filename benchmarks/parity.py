"""Compares reid's vectors with torchreid's for every OSNet, with seeded random weights."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import typer
from PIL import Image
from torchreid.models import build_model

from benchmarks.support.client import run_fresh_service, upload_samples
from benchmarks.support.report import Report
from benchmarks.support.torchreid_baseline import TorchreidExtractor
from models.arrays import Floats, l2_normalize
from models.datasets.records import Sample
from models.extractors.network import MIN_COSINE
from models.figures import draw_figure
from models.networks.checkpoints import read_checkpoint
from models.networks.export import compute_torch_features
from models.networks.torchreid_format import PREPROCESSING, load_osnet
from tests.models.networks.random_weights import randomize_norm_layers

_WIDTHS = ("x1_0", "x0_75", "x0_5", "x0_25")
_ARCHITECTURES = [
    *(f"osnet_{width}" for width in _WIDTHS),
    "osnet_ibn_x1_0",
    *(f"osnet_ain_{width}" for width in _WIDTHS),
]
_IDENTITIES = range(100, 116)  # Neither the norms nor the bfloat16 weights are fitted to these.


def _save_random_checkpoint(architecture: str, path: Path) -> Path:
    torch.manual_seed(0)
    network = build_model(architecture, num_classes=1, pretrained=False, use_gpu=False)
    torch.save(randomize_norm_layers(network, PREPROCESSING).state_dict(), path)
    return path


def _embed_with_torch(checkpoint: Path, samples: list[Sample]) -> Floats:
    size = (PREPROCESSING.width, PREPROCESSING.height)
    crops = [Image.open(sample.path).resize(size, Image.Resampling.BILINEAR) for sample in samples]
    network = load_osnet(read_checkpoint(checkpoint))
    return l2_normalize(compute_torch_features(network, PREPROCESSING, np.array(crops)))


def _embed_with_service(checkpoint: Path, samples: list[Sample]) -> Floats:
    with run_fresh_service(checkpoint) as client:
        return np.array(
            [item["vector"] for item in upload_samples(client, "/embed", samples)], np.float32
        )


def main(architectures: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Print minimum cosines. The one between identities shows that the output is not constant."""
    report = Report()
    with TemporaryDirectory() as directory:
        samples = [
            Sample(Path(directory, f"{identity}.png"), identity, identity)
            for identity in _IDENTITIES
        ]
        for sample in samples:
            Image.fromarray(draw_figure(sample.identity, sample.camera)).save(sample.path)
        for name in architectures or _ARCHITECTURES:
            checkpoint = _save_random_checkpoint(name, Path(directory, f"{name}.pth"))
            expected = TorchreidExtractor(name, checkpoint).extract_features(samples)
            report.add(
                f"{name}: two identities, in torchreid",
                float((expected @ expected.T).min()),
                max_value=0.99,
            )
            for label, embed, min_cosine in (
                ("reid's torch module", _embed_with_torch, 0.99999),
                ("POST /embed", _embed_with_service, MIN_COSINE),
            ):
                cosines = (embed(checkpoint, samples) * expected).sum(axis=1)
                report.add(f"{name}: {label} to torchreid", cosines.min(), min_value=min_cosine)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
