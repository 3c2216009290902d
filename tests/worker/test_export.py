"""Tests network export, in process and through the `reid` command, with a mock model hub."""

import hashlib
import io
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from models.errors import ModelError
from models.extractors.network import MIN_COSINE
from models.extractors.sources import Source
from models.extractors.spec import WEIGHTS_FILE
from models.networks.export import compute_torch_features
from models.networks.torchreid_format import PREPROCESSING
from tests.models.extractors.onnx_files import build_small_network, write_onnx
from tests.models.networks.random_weights import (
    SMALL_PREPROCESSING,
    assert_same_directions,
    convert_to_torchreid,
    create_random_osnet,
    draw_input_batch,
    randomize_norm_layers,
)
from tests.support.service import run_reid, run_service
from worker.export import export_source

DEFAULT_FILE = (
    "/kaiyangzhou/osnet/resolve/a5c5cc037c24235cda3b21085b93ad77c9616224/"
    + Source(location="osnet-ain").hub_file.split("/")[2]
)
# A sitecustomize module that makes child processes expect the checksum of the test's weights.
PIN_CHECKSUM = """
from models.extractors.hub_files import PINNED_FILES
for name, pinned_file in PINNED_FILES.items():
    PINNED_FILES[name] = pinned_file._replace(sha256="{sha256}")
"""


@dataclass
class Hub:
    files: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    variables: dict = field(default_factory=dict)


@pytest.fixture
def hub(tmp_path):
    """A mock hub that serves `files` by path. Its `variables` configure a new store to use it."""
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            hub.requests.append((self.command, self.path))
            body = hub.files.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            if body:
                revision = self.path.split("/")[4]
                self.send_header("X-Repo-Commit", "1" * 40 if revision == "main" else revision)
                self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(hub.files.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": tmp_path / "hub",
            "HF_HUB_CACHE": tmp_path / "hub" / "cache",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "no_proxy": "127.0.0.1",
            "REID_DATA_DIR": tmp_path / "data",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield hub
        server.shutdown()


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


def embed_crops(service, crops):
    """Post `crops` to /embed. Return the model's name and the vectors."""
    files = []
    for crop in crops:
        Image.fromarray(crop).save(file := io.BytesIO(), "png")
        files.append(("files", ("crop.png", file.getvalue())))
    response = service.client.post("/embed", files=files).raise_for_status().json()
    return response["model"], np.array([item["vector"] for item in response["items"]])


def write_onnx_with_external_data(path, **options):
    graph = onnx.load(write_onnx(build_small_network(), path, **options))
    onnx.save(graph, path, save_as_external_data=True, location="network.data")
    return path


def assert_clean_failure(result):
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    return result.stderr


def test_a_transformer_is_served_at_the_given_size_and_its_weights_are_stored(tmp_path, directory):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", num_classes=0, img_size=(64, 32), global_pool="token")
    for weight in network.blocks.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    torch.save(network.eval().state_dict(), tmp_path / "vit.pth")
    size = {"height": 64, "width": 32}
    source = Source(location=str(tmp_path / "vit.pth"), architecture="test_vit", preprocessing=size)
    spec = export_source(source, directory)
    assert (spec.architecture, spec.preprocessing.height) == ("timm:test_vit", 64)
    expected = compute_torch_features(
        network, spec.preprocessing, draw_input_batch(SMALL_PREPROCESSING)
    )
    assert_same_directions(
        spec.open(tmp_path).embed(draw_input_batch(SMALL_PREPROCESSING)), expected, MIN_COSINE
    )
    stored_weights = safetensors.torch.load_file(directory / WEIGHTS_FILE)
    torch.testing.assert_close(stored_weights, dict(network.state_dict()))


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        ("a.onnx", {}, "--size --mean --std.*height.*width.*mean.*std"),
        (
            "a.onnx",
            {"preprocessing": SMALL_PREPROCESSING.model_dump() | {"std": [1, 0, 1]}},
            "std: .*than 0",
        ),
        ("a.onnx", {"preprocessing": SMALL_PREPROCESSING.model_dump() | {"mean": [1]}}, "mean: "),
        ("a.onnx", {"architecture": "resnet18"}, "only for a PyTorch weights file"),
        ("no_such_name", {"architecture": "resnet18"}, "only for a PyTorch weights file"),
        ("a.pth", {"preprocessing": {"layout": "nhwc"}}, "specified only for an ONNX file"),
        ("a.pth", {}, "not OSNet weights"),
        ("hf://owner/a.pth", {}, "hf://OWNER/REPOSITORY/FILE"),
    ],
)
def test_invalid_source_options_are_rejected(
    tmp_path, directory, monkeypatch, location, options, message
):
    monkeypatch.chdir(tmp_path)
    write_onnx(torch.nn.Flatten(), tmp_path / "a.onnx")
    torch.save({}, tmp_path / "a.pth")
    with pytest.raises(ModelError, match=message):
        export_source(Source(location=location, **options), directory)


def test_external_data_is_part_of_a_models_fingerprint(tmp_path):
    source = Source(location=str(write_onnx_with_external_data(tmp_path / "a.onnx")))
    initial_fingerprint, data_path = source.compute_fingerprint(), tmp_path / "network.data"
    data_path.write_bytes(data_path.read_bytes()[::-1])
    assert source.compute_fingerprint() != initial_fingerprint
    data_path.unlink()
    with pytest.raises(ModelError, match=r"cannot read .*network\.data"):
        source.compute_fingerprint()


def test_an_onnx_model_uses_the_given_preprocessing_and_survives_source_deletion(tmp_path, hub):
    file = write_onnx_with_external_data(tmp_path / "my network.onnx", layout="nhwc", batch_size=4)
    assert "--size --mean --std" in assert_clean_failure(
        run_reid("models", "add", file, **hub.variables)
    )

    preprocessing = SMALL_PREPROCESSING.model_copy(
        update={"channels": "bgr", "mean": (0.4, 0.45, 0.5)}
    )
    options = (
        "--size 64x32 --mean 0.4,0.45,0.5 --std 0.229,0.224,0.225 --channels bgr --layout nhwc"
    )
    result = run_reid("models", "add", file, *options.split(), **hub.variables)
    assert "Added my-network, which gives 20 values" in result.stdout, result.stderr
    file.unlink()
    (tmp_path / "network.data").unlink()
    with run_service(REID_MODEL="my-network", **hub.variables) as service:
        model, vectors = embed_crops(service, draw_input_batch(SMALL_PREPROCESSING))
    expected = compute_torch_features(
        build_small_network(), preprocessing, draw_input_batch(SMALL_PREPROCESSING)
    )
    assert_same_directions(vectors, expected, MIN_COSINE)
    assert (model, hub.requests) == ("my-network", [])


@pytest.mark.slow
def test_a_timm_backbone_is_downloaded_from_the_hub(hub):
    torch.manual_seed(0)
    network = randomize_norm_layers(timm.create_model("test_resnet", num_classes=5))
    network.layer4[-1].bn2.bias.data -= 3  # Sparse features separate the images.
    config = {
        "architecture": "test_resnet",
        "num_classes": 5,
        "pretrained_cfg": network.default_cfg,
    }
    hub.files = {
        "/owner/net/resolve/main/config.json": json.dumps(config).encode(),
        "/owner/net/resolve/main/model.safetensors": safetensors.torch.save(network.state_dict()),
    }
    preprocessing = PREPROCESSING.model_copy(
        update={key: network.default_cfg[key] for key in ("mean", "std")}
    )
    with run_service(REID_MODEL="owner/net", **hub.variables) as service:
        model, vectors = embed_crops(service, draw_input_batch(preprocessing))
    network.reset_classifier(0)
    assert model == "net"
    assert_same_directions(
        vectors,
        compute_torch_features(network, preprocessing, draw_input_batch(preprocessing)),
        MIN_COSINE,
    )


def test_first_start_downloads_the_default_model_once_and_logs_its_licence(hub, tmp_path):
    network = create_random_osnet("ain", PREPROCESSING)
    weights = {f"module.{key}": value for key, value in convert_to_torchreid(network).items()}
    checkpoint = {"state_dict": weights, "rank1": np.float32(0.7)}
    # The published file has the legacy format.
    torch.save(checkpoint, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    hub.files[DEFAULT_FILE] = file.getvalue()
    sha256 = hashlib.sha256(file.getvalue()).hexdigest()
    (tmp_path / "sitecustomize.py").write_text(PIN_CHECKSUM.format(sha256=sha256))
    hub.variables["PYTHONPATH"] = f"{tmp_path}:{Path(__file__).parents[2]}"
    crops = draw_input_batch(PREPROCESSING)
    with run_service(**hub.variables) as service:
        model, vectors = embed_crops(service, crops)
        assert "limits these weights to research" in service.log
    assert model == "osnet-ain"
    assert_same_directions(
        vectors, compute_torch_features(network, PREPROCESSING, crops), MIN_COSINE
    )
    assert hub.requests.count(("GET", DEFAULT_FILE)) == 1

    hub.requests.clear()
    with run_service(**hub.variables) as service:
        np.testing.assert_array_equal(embed_crops(service, crops)[1], vectors)
    assert not hub.requests


def test_default_weights_with_another_checksum_are_rejected(hub):
    hub.files[DEFAULT_FILE] = b"other weights"
    result = run_reid("serve", "--port", "0", REID_MODEL="osnet-ain", **hub.variables)
    expected_sha256 = "8a07e8da38946f7cee37f4561617bf8b6d2fe8f3a4027852893ea092e46d919f"
    assert f"expected {expected_sha256}" in assert_clean_failure(result)


def test_first_start_falls_back_to_gog_and_logs_it_once(hub):
    with run_service(**hub.variables) as service:
        assert embed_crops(service, draw_input_batch(SMALL_PREPROCESSING, 1))[0] == "gog"
        for message in ("Starting on gog", "download failed", "reid models activate osnet-ain"):
            assert message in service.log
    assert ("HEAD", DEFAULT_FILE) in hub.requests

    hub.requests.clear()
    with run_service(**hub.variables) as service:
        assert embed_crops(service, draw_input_batch(SMALL_PREPROCESSING, 1))[0] == "gog"
        assert "Starting on gog" not in service.log
    assert not hub.requests


@pytest.mark.parametrize(
    ("model", "message"), [("osnet-ain", "download failed"), ("absent.pth", "No such file")]
)
def test_a_named_model_that_fails_is_an_error(hub, tmp_path, model, message):
    result = run_reid("serve", "--port", "0", cwd=tmp_path, REID_MODEL=model, **hub.variables)
    assert model in assert_clean_failure(result)
    assert message in result.stderr
    assert not list(tmp_path.rglob("spec.json"))
