from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from models.errors import ModelError
from models.extractors import bfloat16
from models.extractors.network import MIN_COSINE, Network
from models.extractors.runtime import has_bfloat16
from models.networks.export import compute_torch_features
from tests.models.extractors.onnx_files import WrappedNetwork, build_small_network, write_onnx
from tests.models.networks.random_weights import (
    SMALL_PREPROCESSING,
    assert_same_directions,
    draw_input_batch,
)

IMAGES = draw_input_batch(SMALL_PREPROCESSING, 9)
needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="this processor has no bfloat16")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "network.onnx"


@pytest.fixture(scope="module")
def expected_features():
    return compute_torch_features(build_small_network(), SMALL_PREPROCESSING, IMAGES)


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    file = write_onnx(build_small_network(), tmp_path_factory.mktemp("onnx") / "network.onnx")
    return Network(file, SMALL_PREPROCESSING, precision="float32")


@pytest.mark.parametrize(("precision", "min_cosine"), [("float32", 0.99999), ("auto", MIN_COSINE)])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 1}, {"batch_size": 5}, {"layout": "nhwc"}, {"dynamic_axes": (0, 2, 3)}],
    ids=str,
)
def test_embeddings_match_torch_for_each_input_format(
    file, expected_features, options, precision, min_cosine
):
    config = SMALL_PREPROCESSING.model_copy(update={"layout": options.get("layout", "nchw")})
    extractor = Network(
        write_onnx(build_small_network(), file, **options), config, precision=precision
    )
    assert (extractor.dimension, extractor.parts) == (20, (20, 8 * 24, 8 * 16))
    assert_same_directions(extractor.embed(IMAGES), expected_features, min_cosine)


@pytest.mark.parametrize(("precision", "min_cosine"), [("float32", 0.9999), ("auto", 0.995)])
def test_the_full_descriptor_adds_stripes_of_the_last_two_maps(
    file, expected_features, precision, min_cosine
):
    network, maps = build_small_network().eval(), []
    extractor = Network(write_onnx(network, file), SMALL_PREPROCESSING, precision=precision)
    network.strided_conv.register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0]))
    compute_torch_features(network, SMALL_PREPROCESSING, IMAGES)
    with torch.inference_mode():
        penultimate_map = maps[0]
        last_map = (
            network.strided_conv(penultimate_map) + network.shortcut(penultimate_map)
        ).relu()
    stripes = [
        nn.functional.adaptive_avg_pool2d(feature_map, (8, 1)).sqrt()
        for feature_map in (last_map, penultimate_map)
    ]
    expected_parts = [
        expected_features,
        *(item.transpose(1, 2).flatten(1).numpy() for item in stripes),
    ]
    parts = np.split(extractor.describe(IMAGES), np.cumsum(extractor.parts)[:-1], axis=1)
    for actual, part in zip(parts, expected_parts, strict=True):
        assert_same_directions(actual, part, min_cosine)


def test_descriptor_equals_embedding_without_a_pooled_feature_map(file):
    write_onnx(nn.Sequential(nn.AvgPool2d(8), nn.Flatten()), file)
    extractor = Network(file, SMALL_PREPROCESSING, precision="float32")
    assert extractor.parts == (96,)
    np.testing.assert_array_equal(extractor.describe(IMAGES), extractor.embed(IMAGES))


def test_mean_and_std_follow_the_channel_order(file):
    config = SMALL_PREPROCESSING.model_copy(
        update={"channels": "bgr", "mean": (0.1, 0.4, 0.7), "std": (0.2, 0.3, 0.5)}
    )
    write_onnx(nn.AdaptiveAvgPool2d(1), file)
    colours = np.array([[255, 0, 0], [0, 0, 255]], dtype=np.uint8)[:, None, None]
    actual = Network(file, config, precision="float32").embed(np.tile(colours, (1, 64, 32, 1)))
    assert_same_directions(actual, np.array([[-0.5, -4 / 3, 0.6], [4.5, -4 / 3, -1.4]]))


def test_static_batch_size_is_preserved(file, expected_features):
    network = WrappedNetwork(
        build_small_network(), preprocess=lambda x: x.view(5, 3, -1).view(5, 3, 64, 32)
    )
    extractor = Network(write_onnx(network, file, batch_size=5), SMALL_PREPROCESSING)
    actual = np.vstack([extractor.embed(IMAGES[:1]), extractor.embed(IMAGES[1:])])
    assert_same_directions(actual, expected_features, MIN_COSINE)


def test_float16_model_is_supported(file, expected_features):
    write_onnx(build_small_network().half(), file, dtype=torch.float16)
    assert_same_directions(
        Network(file, SMALL_PREPROCESSING).embed(IMAGES), expected_features, MIN_COSINE
    )


def test_uint8_network_receives_unmodified_pixels(file):
    write_onnx(
        WrappedNetwork(nn.Flatten(), preprocess=lambda x: x.float()), file, dtype=torch.uint8
    )
    config = SMALL_PREPROCESSING.model_copy(update={"mean": (0, 0, 0), "std": (0.00392157,) * 3})
    actual = Network(file, config, precision="float32").embed(IMAGES)
    pixels = IMAGES.transpose(0, 3, 1, 2).reshape(len(IMAGES), -1)
    np.testing.assert_allclose(actual * np.linalg.norm(pixels, axis=1)[:, None], pixels, atol=0.01)


@given(st.lists(st.integers(0, len(IMAGES) - 1), max_size=11))
def test_a_vector_does_not_depend_on_its_batch(extractor, indices):
    single_image_vectors = np.vstack([extractor.embed(image[None]) for image in IMAGES])
    np.testing.assert_allclose(
        extractor.embed(IMAGES[indices]), single_image_vectors[indices], atol=1e-4
    )


def test_concurrent_calls_match_sequential_calls(extractor):
    batches = [np.roll(IMAGES, shift, axis=0) for shift in range(40)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(extractor.embed, batches))
    np.testing.assert_allclose(actual, [extractor.embed(batch) for batch in batches], atol=1e-6)


@given(st.integers(1, 100), st.integers(1, 60))
def test_any_crop_is_resized_as_pillow_does(extractor, height, width):
    crop = Image.fromarray(IMAGES[0]).resize((width, height))
    resized_crop = crop.resize(
        (SMALL_PREPROCESSING.width, SMALL_PREPROCESSING.height), Image.Resampling.BILINEAR
    )
    np.testing.assert_array_equal(extractor.prepare(crop), np.asarray(resized_crop))


@pytest.mark.parametrize(
    ("network", "config", "message"),
    [
        (nn.Flatten(), {"height": 32}, r"takes \[\?,3,64,32\], but its preprocessing produces"),
        (nn.Flatten(), {"layout": "nhwc"}, "but its preprocessing produces"),
        (WrappedNetwork(nn.Flatten(), postprocess=lambda x: (x, -x)), {}, "this one has 1 and 2"),
        (nn.Conv2d(3, 8, 1), {}, "16384 values per image"),
        (WrappedNetwork(nn.Conv2d(3, 1, 1), preprocess=torch.log), {}, "not finite"),
    ],
)
def test_unsupported_network_is_rejected_with_the_cause(file, network, config, message):
    with pytest.raises(ModelError, match=message):
        Network(write_onnx(network, file), SMALL_PREPROCESSING.model_copy(update=config))


def test_missing_or_corrupt_file_is_rejected(file):
    with pytest.raises(ModelError, match="cannot run the network"):
        Network(file, SMALL_PREPROCESSING)
    file.write_bytes(write_onnx(build_small_network(), file).read_bytes()[:2000])
    with pytest.raises(ModelError, match="cannot run the network"):
        Network(file, SMALL_PREPROCESSING)


@needs_bfloat16
def test_network_inaccurate_in_bfloat16_falls_back_to_float32(file):
    torch.manual_seed(0)
    network = WrappedNetwork(nn.Conv2d(3, 3, 1), postprocess=lambda x: (300 * x.mean((2, 3))).sin())
    extractor = Network(write_onnx(network, file), SMALL_PREPROCESSING)
    assert extractor.precision == "float32"
    assert_same_directions(
        extractor.embed(IMAGES), compute_torch_features(network, SMALL_PREPROCESSING, IMAGES), 0.999
    )


@needs_bfloat16
def test_bfloat16_graph_is_cached_until_the_rewrite_code_changes(file, tmp_path, monkeypatch):
    def stat_cached_graph():
        assert Network(file, SMALL_PREPROCESSING).precision == "bfloat16"
        [graph] = tmp_path.glob("*.xml")
        return graph.name, graph.stat().st_mtime_ns

    write_onnx(build_small_network(), file)
    initial_stat = stat_cached_graph()
    assert stat_cached_graph() == initial_stat
    (tmp_path / "newer.py").write_text("# Another release's rewrite.")
    monkeypatch.setattr(bfloat16, "__file__", str(tmp_path / "newer.py"))
    assert stat_cached_graph()[0] != initial_stat[0]


@needs_bfloat16
@pytest.mark.parametrize("pattern", ["*.xml", "*.bin", "*.cosine"])
def test_bfloat16_cache_is_rebuilt_if_a_file_is_missing(file, tmp_path, expected_features, pattern):
    Network(write_onnx(build_small_network(), file), SMALL_PREPROCESSING)
    next(tmp_path.glob(pattern)).unlink()
    assert_same_directions(
        Network(file, SMALL_PREPROCESSING).embed(IMAGES), expected_features, MIN_COSINE
    )
