"""Tests `reid benchmark` on synthetic images in VIPeR's directory layout."""

import json

import numpy as np
import pytest

from tests.models.training.synthetic_tasks import draw_sample, write_osnet_file
from tests.support.api_calls import draw_person_image, embed_files, encode_test_image, sqlite_only
from tests.support.service import run_reid, run_reid_checked
from tests.support.synthetic_cameras import draw_camera_jpeg

pytestmark = sqlite_only


@pytest.fixture
def viper_directory(tmp_path):
    """Identities 0 to 3 are swapped in the second camera, so that rank-1 is below 100%."""
    for camera, directory in enumerate(("cam_a", "cam_b")):
        (tmp_path / directory).mkdir()
        for person in range(12):
            rendered_identity = person ^ camera if person < 4 else person
            (tmp_path / directory / f"{person:03}_0.bmp").write_bytes(
                encode_test_image(draw_person_image(rendered_identity, camera), "BMP")
            )
    return tmp_path


def test_metrics_match_those_of_the_served_vectors(store, api, viper_directory):
    test_ids, splits_path = list(range(2, 10)), viper_directory / "splits.json"
    splits_path.write_text(json.dumps([{"train": [0, 1, 10, 11], "test": test_ids}]))
    process = run_reid(
        "benchmark", "viper", viper_directory, "--splits", splits_path, "--json", **store
    )
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    probe_vectors, gallery_vectors = (
        np.array(
            embed_files(
                api,
                *(
                    (viper_directory / directory / f"{person:03}_0.bmp").read_bytes()
                    for person in test_ids
                ),
            )
        )
        for directory in ("cam_a", "cam_b")
    )
    cosines = probe_vectors @ gallery_vectors.T
    ranks = (cosines >= cosines.diagonal()[:, None]).sum(axis=1)
    assert 0 < result["rank1"] < 100
    assert result["rank1"] == pytest.approx(100 * np.mean(ranks == 1))
    assert result["map"] == pytest.approx(100 * np.mean(1 / ranks))
    assert result["splits"][0]["cmc"][:8] == pytest.approx(
        [100 * np.mean(ranks <= k) for k in range(1, 9)]
    )
    assert (result["settings"]["dataset"], result["settings"]["model"]) == ("viper", "gog")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["vipre"], "market1501"),
        (["viper", "--set", "x=1"], "'x'"),
        (["viper", "--method", "spa", "--preset", "paper"], "--source DATASET=PATH"),
    ],
)
def test_invalid_arguments_are_reported(store, viper_directory, arguments, message):
    process = run_reid("benchmark", *arguments, viper_directory, **store)
    assert (process.returncode, process.stdout) == (1, "")
    assert message in process.stderr
    assert "Traceback" not in process.stderr


@pytest.fixture(scope="module")
def domain_shift_arguments(tmp_path_factory):
    root = tmp_path_factory.mktemp("viper")
    for camera, directory in enumerate(("cam_a", "cam_b")):
        (root / directory).mkdir()
        for person in range(50):
            (root / directory / f"{person:03}_0.jpg").write_bytes(draw_camera_jpeg(person, camera))
    split = {"train": list(range(30)), "test": list(range(30, 50))}
    (root / "splits.json").write_text(json.dumps([split]))
    return "viper", root, "--splits", root / "splits.json", "--json"


@pytest.mark.parametrize(
    ("method", "rerank", "plot_filename", "file_signature"),
    [
        ("auto", "k-reciprocal", "cmc.png", b"\x89PNG"),
        ("mkssl", "mrank", "cmc.svg", b"<?xml"),
        ("mkfsl", "manifold", "cmc.pdf", b"%PDF"),
        ("mksda", "none", "cmc.PNG", b"\x89PNG"),
        ("xqda", "mrank", "cmc.png", b"\x89PNG"),
    ],
)
@pytest.mark.slow_with(method="auto")
def test_each_method_learns_and_is_plotted(
    store, domain_shift_arguments, tmp_path, method, rerank, plot_filename, file_signature
):
    options = ["--method", method, "--label-ratio", "2/3", "--rerank", rerank]
    output = run_reid_checked(
        "benchmark", *domain_shift_arguments, *options, "--plot", tmp_path / plot_filename, **store
    )
    result = json.loads(output)
    assert result["rank1"] >= 50
    assert result["settings"]["label_ratio"] == pytest.approx(2 / 3)
    assert (tmp_path / plot_filename).read_bytes().startswith(file_signature)


def test_untrained_gog_has_low_accuracy_across_these_cameras(store, domain_shift_arguments):
    options = ["--rerank", "mrank", "--set", "alpha=0.1"]
    result = json.loads(run_reid_checked("benchmark", *domain_shift_arguments, *options, **store))
    assert result["rank1"] < 50
    assert result["settings"]["options"]["alpha"] == 0.1


@pytest.mark.slow
def test_a_network_is_trained_on_each_split_and_nothing_is_registered(
    store, domain_shift_arguments, tmp_path
):
    for camera, directory in enumerate(("cam_a", "cam_b")):
        (tmp_path / directory).mkdir()
        for person in range(100, 112):
            draw_sample((person, camera, 0)).save(tmp_path / directory / f"img_{person:04}.png")
    options = ["--method", "spa", "--source", f"prid450s={tmp_path}", "--preset", "fast"]
    options += [
        "--model",
        write_osnet_file(tmp_path),
        "--set",
        "height=64",
        "--set",
        "stages=neither",
        "--set",
        "min_images=0",
    ]
    store = store | {"REID_PRECISION": "float32"}
    result = json.loads(run_reid_checked("benchmark", *domain_shift_arguments, *options, **store))
    [split], settings = result["splits"], result["settings"]
    assert (settings["label_ratio"], settings["extractors"]) == (0, ["osnet-x0.25"])
    assert (split["probes"], split["fit"]["steps"], split["fit"]["height"]) == (20, 4, 64)
    assert split["fit"]["history"][-1]["classes"] == 6
    assert "osnet" not in run_reid_checked("models", "list", **store)
