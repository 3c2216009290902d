import numpy as np
import pytest
import torch

from models.errors import ModelError
from models.networks.osnet import OSNet
from models.networks.osnet_serving import optimize_for_inference
from models.networks.torchreid_format import PREPROCESSING
from tests.models.networks.random_weights import (
    SMALL_PREPROCESSING,
    assert_same_directions,
    create_random_osnet,
    draw_input_batch,
)


@torch.no_grad()
def compute_features(network, preprocessing):
    pixels = torch.tensor(draw_input_batch(preprocessing)) / 255
    inputs = (pixels - torch.tensor(preprocessing.mean)) / torch.tensor(preprocessing.std)
    return network(inputs if preprocessing.layout == "nhwc" else inputs.permute(0, 3, 1, 2)).numpy()


@pytest.mark.parametrize("variant", ["plain", "ibn", "ain"])
@pytest.mark.parametrize(("height", "width"), [(64, 32), (75, 38)])
def test_outputs_are_unchanged_with_an_integer_pixel_mean(variant, height, width):
    preprocessing = SMALL_PREPROCESSING.model_copy(update={"height": height, "width": width})
    network = create_random_osnet(variant)
    expected = compute_features(network, preprocessing)
    np.testing.assert_allclose(
        compute_features(*optimize_for_inference(network, preprocessing)), expected, atol=2e-3
    )
    np.testing.assert_array_equal(
        compute_features(network, preprocessing), expected, "the original changed"
    )


@pytest.mark.parametrize("variant", ["plain", "ain"])
def test_rounding_the_mean_changes_only_the_padding(variant):
    network = create_random_osnet(variant, PREPROCESSING)
    actual = compute_features(*optimize_for_inference(network, PREPROCESSING))
    assert_same_directions(actual, compute_features(network, PREPROCESSING), 0.9999)


def test_an_odd_width_is_rejected():
    with pytest.raises(ModelError, match="even width"):
        optimize_for_inference(
            OSNet("plain", 0.25), SMALL_PREPROCESSING.model_copy(update={"width": 33})
        )
