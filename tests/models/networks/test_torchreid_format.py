import os
from pathlib import Path

import pytest
import torch

from models.errors import ModelError
from models.networks.checkpoints import read_checkpoint
from models.networks.osnet import OSNet
from models.networks.torchreid_format import load_osnet
from tests.models.networks.random_weights import convert_to_torchreid


@pytest.mark.parametrize(
    ("variant", "width", "name"),
    [
        *(("plain", width, f"osnet-x{width}") for width in (1, 0.75, 0.5, 0.25)),
        *(("ain", width, f"osnet-ain-x{width}") for width in (1, 0.75, 0.5, 0.25)),
        ("ibn", 1, "osnet-ibn-x1"),
    ],
)
def test_each_variant_is_detected_and_every_tensor_is_loaded(variant, width, name):
    original_network = OSNet(variant, width)
    for tensor in original_network.state_dict().values():
        tensor.copy_(100 * torch.rand(tensor.shape))
    loaded_network = load_osnet(convert_to_torchreid(original_network))
    assert (loaded_network.name, loaded_network.training) == (name, False)
    torch.testing.assert_close(
        loaded_network.state_dict(), original_network.state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("width", "expected_millions"), [(1, 2.2), (0.75, 1.3), (0.5, 0.6), (0.25, 0.2)]
)
def test_parameter_counts_match_the_paper(width, expected_millions):
    parameter_count = sum(tensor.numel() for tensor in OSNet("plain", width).parameters())
    assert round(parameter_count / 1e6, 1) == expected_millions


@pytest.fixture(params=["plain", "ibn", "ain"])
def weights(request):
    return convert_to_torchreid(OSNet(request.param, 0.25))


@pytest.mark.parametrize("key", ["conv3.1.gate.fc2.bias", "conv5.bn.running_var"])
def test_a_missing_tensor_is_reported_by_its_torchreid_key(weights, key):
    del weights[key]
    with pytest.raises(ModelError, match=rf"(?s)do not match osnet.*{key}"):
        load_osnet(weights)


@pytest.mark.parametrize("key", ["attention.weight", "stem.conv.weight"])
def test_an_extra_tensor_is_rejected(weights, key):
    with pytest.raises(ModelError, match=rf"(?s)do not match osnet.*{key}"):
        load_osnet(weights | {key: weights["conv1.conv.weight"]})


def test_a_batch_norm_is_not_accepted_as_an_instance_norm():
    weights = convert_to_torchreid(OSNet("ain", 0.25))
    with pytest.raises(ModelError, match="do not match"):
        load_osnet(weights | {"conv2.0.conv3.bn.weight": weights["conv2.0.IN.weight"]})


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        ("conv5.conv.weight", (128, 64, 1, 1)),
        ("conv1.conv.weight", (16, 1, 7, 7)),
        ("conv1.conv.weight", ()),
        ("fc.0.weight", ()),
    ],
)
def test_a_tensor_with_the_wrong_shape_is_rejected(weights, key, shape):
    with pytest.raises(ModelError, match=rf"{key}|not OSNet"):
        load_osnet(weights | {key: torch.zeros(shape)})


def test_float16_weights_load_without_classifier_and_batch_counters(weights):
    half_weights = {
        key: tensor.half()
        for key, tensor in weights.items()
        if "classifier" not in key and "batches" not in key
    }
    assert load_osnet(half_weights).stem.conv.weight.equal(
        half_weights["conv1.conv.weight"].float()
    )


def test_another_networks_weights_point_to_the_architecture_option():
    with pytest.raises(ModelError, match="name its architecture"):
        load_osnet(torch.nn.Linear(2, 2).state_dict())


@pytest.mark.skipif("REID_TEST_DATA" not in os.environ, reason="REID_TEST_DATA is not set")
def test_a_real_checkpoint_loads():
    file = Path(os.environ["REID_TEST_DATA"], "weights", "osnet_x0_25_msmt17.safetensors")
    assert load_osnet(read_checkpoint(file)).name == "osnet-x0.25"
