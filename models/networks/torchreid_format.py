"""Loads OSNet checkpoints in torchreid's format, strictly."""

from collections.abc import Mapping

from torch import Tensor

from models.errors import ModelError
from models.extractors.preprocessing import Preprocessing
from models.networks.osnet import FULL_WIDTH_CHANNELS, INSTANCE_NORMS, STREAM_COUNT, OSNet, Variant

PREPROCESSING = Preprocessing(
    height=256, width=128, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


def _map_module_names(variant: Variant) -> dict[str, str]:
    """Map the module names of `OSNet` to torchreid's."""
    is_ain = variant == "ain"
    names = {"head.0": "fc.0", "head.1": "fc.1"}

    def map_conv_and_norm(name: str, source_name: str) -> None:
        names.update({f"{name}.conv": f"{source_name}.conv", f"{name}.norm": f"{source_name}.bn"})

    map_conv_and_norm("stem", "conv1")
    map_conv_and_norm("transitions.2", "conv5")
    for stage in range(2):
        source_name = f"pool{stage + 2}.0" if is_ain else f"conv{stage + 2}.2.0"
        map_conv_and_norm(f"transitions.{stage}", source_name)
    for block, instance_norm in enumerate(INSTANCE_NORMS[variant]):
        name, source_name = f"blocks.{block}", f"conv{block // 2 + 2}.{block % 2}"
        map_conv_and_norm(f"{name}.reduce", f"{source_name}.conv1")
        map_conv_and_norm(f"{name}.expand", f"{source_name}.conv3")
        map_conv_and_norm(f"{name}.shortcut", f"{source_name}.downsample")
        names[f"{name}.gate.squeeze"] = f"{source_name}.gate.fc1"
        names[f"{name}.gate.excite"] = f"{source_name}.gate.fc2"
        norm_name = "expand.norm" if instance_norm == "residual" else "output_norm"
        names[f"{name}.{norm_name}"] = f"{source_name}.IN"
        for stream in range(STREAM_COUNT):
            for layer in range(stream + 1):
                if is_ain:
                    layer_name = f"conv2.{stream}.layers.{layer}"
                else:
                    layer_name = f"conv2{'abcd'[stream]}.{layer}" if stream else "conv2a"
                for suffix, source_suffix in (
                    ("pointwise", "conv1"),
                    ("depthwise", "conv2"),
                    ("norm", "bn"),
                ):
                    names[f"{name}.streams.{stream}.{layer}.{suffix}"] = (
                        f"{source_name}.{layer_name}.{source_suffix}"
                    )
    return names


def _validate_state_dict(
    weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], name: str
) -> None:
    """Raise ModelError, naming the keys, if `weights` and `expected` differ in keys or shapes.

    The classifier is ignored, as is `num_batches_tracked`, which old files lack.
    """
    mismatches = {
        "missing": [
            key for key in expected if key not in weights and not key.endswith("batches_tracked")
        ],
        "unknown": [
            key for key in weights if key not in expected and not key.startswith("classifier.")
        ],
        "of the wrong shape": [
            key for key in expected if key in weights and weights[key].shape != expected[key].shape
        ],
    }
    if details := [
        f"{len(keys)} {category} ({', '.join(keys[:3])})"
        for category, keys in mismatches.items()
        if keys
    ]:
        raise ModelError(f"the weights do not match {name}; of its tensors, {', '.join(details)}")


def load_osnet(weights: Mapping[str, Tensor]) -> OSNet:
    """Build an OSNet from `weights`, inferring its variant and width.

    The keys and shapes must match exactly, except for those of the identity classifier.
    """
    stem, head = weights.get("conv1.conv.weight"), weights.get("fc.0.weight")
    if stem is None or head is None or (stem.ndim, head.ndim) != (4, 2):
        raise ModelError(
            "these are not OSNet weights in torchreid's format; "
            "for a timm backbone, name its architecture"
        )
    variant: Variant = "plain"
    if "pool2.0.conv.weight" in weights:
        variant = "ain"
    elif "conv2.0.IN.weight" in weights:
        variant = "ibn"
    network = OSNet(variant, len(stem) / FULL_WIDTH_CHANNELS[0], features=len(head))

    names, state = _map_module_names(variant), network.state_dict()
    file_keys = {}
    for key in state:
        module, _, tensor_name = key.rpartition(".")
        file_keys[key] = f"{names[module]}.{tensor_name}"
    _validate_state_dict(weights, {file_keys[key]: state[key] for key in state}, network.name)
    network.load_state_dict({key: weights.get(file_keys[key], state[key]) for key in state})
    return network.eval()
