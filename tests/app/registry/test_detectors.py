"""The export of Transformers detectors, and the fallback from the default detector."""

import numpy as np
import pytest
from PIL import Image
lazy import torch
lazy import transformers

from app.registry import detectors
from app.settings import Settings
from models.errors import ModelError
from models.scenes import draw_scene
from tests.support.videos import TWO_WALKS
lazy from models.detection.transformer_export import export_detector, load_on_device

LABELS = {0: "car", 1: "person"}


def save_seeded_dfine(directory, labels=LABELS):
    """Save a small D-FINE. Batch norms are calibrated so that query scores differ."""
    torch.manual_seed(0)
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 16, 32, 64],
        stage_mid_channels=[8, 8, 16, 16],
        stage_out_channels=[16, 32, 64, 64],
        stage_num_blocks=[1, 1, 1, 1],
        stage_numb_of_layers=[1, 1, 1, 1],
        hidden_sizes=[16, 32, 64, 64],
        out_indices=[3, 4],
    )
    config = transformers.DFineConfig(
        backbone_config=backbone,
        **dict.fromkeys(("encoder_in_channels", "decoder_in_channels"), (64, 64)),
        **dict.fromkeys(
            ("encoder_hidden_dim", "d_model", "encoder_ffn_dim", "decoder_ffn_dim"), 64
        ),
        feat_strides=[16, 32],
        num_feature_levels=2,
        decoder_n_points=[6, 6],
        decoder_layers=2,
        encode_proj_layers=[1],
        num_queries=20,
        id2label=labels,
    )
    model = transformers.DFineForObjectDetection(config).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
        elif isinstance(module, torch.nn.Linear) and not module.weight.any():
            torch.nn.init.normal_(module.weight, std=0.02)
    with torch.no_grad():
        model(pixel_values=torch.rand(1, 3, 192, 256))
    model.eval().save_pretrained(directory)
    processor = transformers.RTDetrImageProcessor(size={"height": 192, "width": 256})
    processor.save_pretrained(directory)
    return model, processor


@pytest.mark.slow
def test_fallback_is_exported_and_agrees_with_transformers(tmp_path, monkeypatch, caplog):
    """A seeded D-FINE replaces the fallback download, and the default download raises."""
    model, processor = save_seeded_dfine(tmp_path / "checkpoint")

    def download_snapshot(name, **options):
        if name == detectors.DEFAULT_DETECTOR:
            raise OSError("403 Forbidden")
        return tmp_path / "checkpoint"

    monkeypatch.setattr(detectors, "snapshot_download", download_snapshot)
    detector = detectors.get_detector(Settings(data_dir=tmp_path, detector=None))
    assert detector.name == detectors.FALLBACK_DETECTOR
    assert "is slow on a CPU" in caplog.text

    noise = np.random.default_rng(0).integers(0, 60, (192, 256, 3), np.uint8)
    pixels = np.asarray(Image.fromarray(draw_scene(TWO_WALKS, 2)).resize((256, 192))) // 2 + noise
    with torch.no_grad():
        outputs = model(**processor(images=pixels, return_tensors="pt"))
    [expected_detections] = processor.post_process_object_detection(outputs, 0, [(192, 256)])
    best_index = int(
        (expected_detections["scores"] * (expected_detections["labels"] == 1)).argmax()
    )
    for runtime in (detector, load_on_device(detector.spec, torch.device("cpu"))):
        boxes, scores = runtime.predict_boxes(pixels)
        assert scores.max() == pytest.approx(
            float(expected_detections["scores"][best_index]), abs=1e-3
        )
        assert boxes[scores.argmax()] == pytest.approx(
            expected_detections["boxes"][best_index].numpy(), abs=0.1
        )

    save_seeded_dfine(tmp_path / "vehicles", {0: "car", 1: "bus"})
    with pytest.raises(ModelError, match="no class named person"):
        export_detector("vehicles", tmp_path / "vehicles", tmp_path)
