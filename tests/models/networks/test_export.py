import pytest
import torch
from torch import nn

from models.errors import ModelError
from models.extractors.network import Network
from models.networks.export import compute_torch_features, export_network
from tests.models.networks.random_weights import (
    SMALL_PREPROCESSING,
    assert_same_directions,
    create_random_osnet,
    draw_input_batch,
)


@pytest.mark.parametrize(("variant", "channels"), [("plain", "bgr"), ("ibn", "rgb")])
def test_an_exported_osnet_yields_torchs_vectors(tmp_path, variant, channels):
    network, training_preprocessing = (
        create_random_osnet(variant),
        SMALL_PREPROCESSING.model_copy(update={"channels": channels}),
    )
    serving_preprocessing = export_network(network, training_preprocessing, tmp_path / "a.onnx")
    actual = Network(tmp_path / "a.onnx", serving_preprocessing, precision="float32").embed(
        draw_input_batch(training_preprocessing)
    )
    assert_same_directions(
        actual,
        compute_torch_features(
            network, training_preprocessing, draw_input_batch(training_preprocessing)
        ),
    )


class _DataDependentModule(nn.Module):
    """A module with data-dependent control flow, which tracing records incorrectly."""

    def forward(self, x):
        return x.mean((2, 3)) if x.any() else x.amax((2, 3))


class _UnsupportedOperatorModule(nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x).flatten(1)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (_DataDependentModule(), "differs from PyTorch's"),
        (_UnsupportedOperatorModule(), "cannot be exported"),
        (nn.Linear(5, 5), "cannot be exported"),
    ],
)
def test_an_incorrect_export_is_rejected(tmp_path, network, cause):
    with pytest.raises(ModelError, match=cause):
        export_network(network, SMALL_PREPROCESSING, tmp_path / "a.onnx")
