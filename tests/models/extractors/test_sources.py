from pathlib import Path

import pytest

from models.errors import ModelError
from models.extractors.sources import Source


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "location",
    ["a.pth", "runs/a.ONNX", "model.pth.tar-60", "./a", "/a/b", "a/b/c", "my weights", "~no-one/a"],
)
def test_path_like_location_is_a_file_even_if_missing(location):
    source = Source(location=location)
    assert (source.path, source.hub_file) == (Path(location), None)
    with pytest.raises(ModelError, match=r"cannot read .*No such file"):
        source.compute_fingerprint()


def test_tilde_expands_to_the_home_directory():
    assert Source(location="~/a.pth").path == Path.home() / "a.pth"


@pytest.mark.parametrize("name", ["resnet18", "resnet18.a1_in1k", "timm/resnet18.a1_in1k"])
def test_timm_name_resolves_to_a_file_only_if_the_file_exists(name):
    assert (Source(location=name).path, Source(location=name).hub_file) == (None, None)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).touch()
    assert Source(location=name).path == Path(name)


def test_default_model_resolves_to_the_authors_file_and_licence_terms():
    default_source, hub_source = (
        Source(location="osnet-ain"),
        Source(location="hf://owner/repository/a.pth"),
    )
    assert default_source.hub_file.startswith("kaiyangzhou/osnet/osnet_ain_x1_0_msmt17_")
    assert "research" in default_source.licence_terms
    assert "research" in Source(location="hf://kaiyangzhou/osnet/another.pth").licence_terms
    assert (
        default_source.compute_fingerprint()
        == Source(location=f"hf://{default_source.hub_file}").compute_fingerprint()
    )
    assert (hub_source.hub_file, hub_source.path, hub_source.licence_terms) == (
        "owner/repository/a.pth",
        None,
        None,
    )


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("runs/model.pth.tar-60", "model"),
        ("my weights (2).onnx", "my-weights-2"),
        ("(copy) a.onnx", "copy-a"),
        ("timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("行人.safetensors", "行人"),
        (".pth", "model"),
    ],
)
def test_model_name_is_derived_from_the_source(location, name):
    assert Source(location=location).suggested_name == name


def test_fingerprint_depends_on_contents_and_options_but_not_path():
    for name, contents in (("a.pth", b"one"), ("b.pth", b"one"), ("c.pth", b"two")):
        Path(name).write_bytes(contents)
    assert (
        Source(location="a.pth").compute_fingerprint()
        == Source(location="b.pth").compute_fingerprint()
    )
    distinct_sources = [
        Source(location="a.pth"),
        Source(location="c.pth"),
        Source(location="a.pth", architecture="resnet18"),
        Source(location="a.pth", preprocessing={"height": 128}),
    ]
    assert len({source.compute_fingerprint() for source in distinct_sources}) == len(
        distinct_sources
    )


def test_the_order_of_options_does_not_change_a_fingerprint():
    source = Source(location="resnet18", preprocessing={"height": 64, "width": 32})
    reordered_source = Source(location="resnet18", preprocessing={"width": 32, "height": 64})
    assert source.compute_fingerprint() == reordered_source.compute_fingerprint()


def test_error_names_an_invalid_onnx_file():
    Path("notes.onnx").write_text("These are notes, and no network.")
    with pytest.raises(ModelError, match=r"notes\.onnx is damaged"):
        Source(location="notes.onnx").compute_fingerprint()
