import pytest
import timm
import torch

from models.errors import ModelError
from models.networks.timm_backbone import download_backbone, load_backbone


@pytest.mark.parametrize("class_count", [0, 751])
@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext", "test_vit"])
def test_the_classifier_may_have_any_size_or_be_absent(architecture, class_count):
    original_network = timm.create_model(architecture, num_classes=class_count).eval()
    network, preprocessing = load_backbone(architecture, original_network.state_dict())
    assert (preprocessing.height, preprocessing.width) == (
        (160, 160) if "vit" in architecture else (256, 128)
    )
    assert (preprocessing.mean, preprocessing.std) == (
        original_network.pretrained_cfg["mean"],
        original_network.pretrained_cfg["std"],
    )
    images = torch.randn(2, 3, preprocessing.height, preprocessing.width)
    expected = original_network.forward_head(
        original_network.forward_features(images), pre_logits=True
    )
    torch.testing.assert_close(network(images), expected)


def test_a_transformer_trained_at_another_size_loads_at_that_size():
    original_network = timm.create_model("test_vit", num_classes=0, img_size=(64, 32)).eval()
    with pytest.raises(ModelError, match="pos_embed"):
        load_backbone("test_vit", original_network.state_dict())
    network, _ = load_backbone("test_vit", original_network.state_dict(), (64, 32))
    images = torch.randn(2, 3, 64, 32)
    torch.testing.assert_close(network(images), original_network(images))


@pytest.mark.parametrize("mismatch", ["missing", "extra", "misshapen"])
def test_mismatched_backbone_weights_are_rejected(mismatch):
    weights = timm.create_model("test_resnet").state_dict()
    key = "neck.weight" if mismatch == "extra" else "bn1.running_var"
    weights[key] = torch.ones(5)
    if mismatch == "missing":
        del weights[key]
    with pytest.raises(ModelError, match=f"(?s)do not match test_resnet.*{key}"):
        load_backbone("test_resnet", weights)


@pytest.mark.parametrize("architecture", ["resnet19", "resnet18.no_such_tag"])
def test_an_unknown_architecture_is_named_in_the_error(architecture):
    with pytest.raises(ModelError, match=architecture):
        load_backbone(architecture, {})


def test_an_unknown_name_is_rejected_before_any_download():
    with pytest.raises(ModelError, match="not a registered model, a file, or a timm model"):
        download_backbone("osnet-aim")
