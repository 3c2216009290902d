from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from models.errors import ModelError
from models.networks.checkpoints import read_checkpoint

WEIGHTS = {"conv.weight": torch.arange(6.0).view(2, 3), "conv.module.bias": torch.ones(2)}
PARALLEL_WEIGHTS = {f"module.{key}": value for key, value in WEIGHTS.items()}
save_legacy = partial(torch.save, _use_new_zipfile_serialization=False)
both_formats = pytest.mark.parametrize(
    "save_function", [torch.save, save_legacy], ids=["zip", "legacy"]
)


@pytest.mark.parametrize("weights", [WEIGHTS, PARALLEL_WEIGHTS], ids=["plain", "parallel"])
@pytest.mark.parametrize(
    ("save_function", "name"), [(torch.save, "a.pth"), (save_file, "a.SafeTensors")]
)
def test_a_state_dict_is_read_without_its_parallel_prefix(tmp_path, weights, save_function, name):
    save_function(weights, tmp_path / name)
    torch.testing.assert_close(read_checkpoint(tmp_path / name), WEIGHTS)


@both_formats
@pytest.mark.parametrize("scalar_type", [float, np.float32, np.float64, np.int64])
def test_a_training_checkpoint_is_read(tmp_path, save_function, scalar_type):
    layer = torch.nn.Linear(2, 2)
    optimiser = torch.optim.Adam(layer.parameters(), amsgrad=True)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimiser, [20, 40])
    layer(torch.ones(2)).sum().backward()
    optimiser.step()
    checkpoint = {
        "state_dict": PARALLEL_WEIGHTS,
        "epoch": 60,
        "settings": [torch.Size([2]), torch.device("cpu"), {"classifier"}],
        "rank1": scalar_type(1),
        "optimizer": optimiser.state_dict(),
        "scheduler": scheduler.state_dict(),
    }
    save_function(checkpoint, tmp_path / "model.pth.tar-60")
    torch.testing.assert_close(read_checkpoint(tmp_path / "model.pth.tar-60"), WEIGHTS)


@pytest.mark.filterwarnings("error")
def test_a_python_2_checkpoint_is_read_without_warnings(tmp_path):
    file = tmp_path / "a.pth"
    save_legacy({"state_dict": WEIGHTS, "by": "Zoe"}, file)
    text, byte_string = b"X\x03\x00\x00\x00Zoe", b"U\x03Zo\xeb"
    assert text in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(text, byte_string))
    torch.testing.assert_close(read_checkpoint(file), WEIGHTS)


@both_formats
def test_views_parameters_and_all_dtypes_are_read(tmp_path, save_function):
    tensor = torch.arange(24.0).view(2, 3, 4)
    dtypes = "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"
    weights = torch.nn.BatchNorm1d(2).state_dict(keep_vars=True)
    weights |= {dtype: tensor.to(getattr(torch, dtype)) for dtype in dtypes}
    weights |= {"whole": tensor, "view": tensor[1, :, ::2].T, "empty": torch.ones(0, 3)}
    save_function(weights, tmp_path / "a.pth")
    torch.testing.assert_close(read_checkpoint(tmp_path / "a.pth"), weights)


def test_a_tensor_larger_than_its_storage_is_rejected(tmp_path):
    save_legacy({"a": torch.ones(7)}, file := tmp_path / "a.pth")
    size_bytes = b"K\x07\x85"
    assert file.read_bytes().count(size_bytes) == 1
    file.write_bytes(file.read_bytes().replace(size_bytes, b"K\xff\x85"))
    with pytest.raises(ModelError, match="is damaged"):
        read_checkpoint(file)


@both_formats
def test_a_pickled_call_is_rejected_and_not_executed(tmp_path, save_function):
    marker = tmp_path / "ran"

    class PickledCall:
        def __reduce__(self):
            return marker.touch, ()

    save_function({"state_dict": WEIGHTS, "extra": PickledCall()}, tmp_path / "a.pth")
    with pytest.raises(ModelError, match="contains more than tensors"):
        read_checkpoint(tmp_path / "a.pth")
    assert not marker.exists()


@both_formats
def test_a_pickled_module_is_rejected(tmp_path, save_function):
    save_function(torch.nn.Linear(2, 2), tmp_path / "a.pth")
    with pytest.raises(ModelError, match="contains more than tensors"):
        read_checkpoint(tmp_path / "a.pth")


@both_formats
@pytest.mark.parametrize("checkpoint", [torch.ones(2), [], {"epoch": 3}, {0: torch.ones(2)}])
def test_a_file_without_a_state_dict_is_rejected(tmp_path, save_function, checkpoint):
    save_function(checkpoint, tmp_path / "a.pth")
    with pytest.raises(ModelError, match=r"a\.pth contains no state dict"):
        read_checkpoint(tmp_path / "a.pth")


@pytest.mark.parametrize(
    ("save_function", "name"),
    [(torch.save, "a.pth"), (save_legacy, "a.pth"), (save_file, "a.safetensors")],
)
@pytest.mark.parametrize("end_offset", [0, 20, -10])
def test_a_truncated_file_is_reported_as_corrupt(tmp_path, save_function, name, end_offset):
    file = tmp_path / name
    save_function(WEIGHTS, file)
    file.write_bytes(file.read_bytes()[:end_offset])
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        read_checkpoint(file)
