"""Tests cache directories when neither the home directory nor the source tree is writable."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import models
from tests.support.api_calls import draw_person_jpeg, upload_images
from tests.support.service import build_environment, run_service

CALLEE_SOURCE = """
from models.kernels.jit import kernel

@kernel
def get_value():
    return {value}
"""
CALLER_SOURCE = """
from models.kernels.callee import get_value
from models.kernels.jit import kernel

@kernel
def call_kernel():
    return get_value()
"""


@pytest.fixture
def read_only_environment(tmp_path, monkeypatch):
    """Import a copy of `models`. A file in place of a directory blocks writes, even by root."""
    source_directory = tmp_path / "source"
    ignore_patterns = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(models.__file__).parent, source_directory / "models", ignore=ignore_patterns
    )
    (source_directory / "models/kernels/__pycache__").touch()
    (tmp_path / "home").touch()
    for name in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "HF_HOME"):
        monkeypatch.delenv(name, raising=False)
    python_path = f"{source_directory}:{Path(models.__file__).parents[1]}"
    return {"HOME": tmp_path / "home", "PYTHONPATH": python_path}


@pytest.mark.slow
def test_the_service_caches_kernels_in_the_data_directory(tmp_path, read_only_environment):
    with run_service(
        **read_only_environment, REID_DATA_DIR=tmp_path / "data", REID_MODEL="whos"
    ) as service:
        upload_images(service.client, draw_person_jpeg(0, 0))
    assert list((tmp_path / "data/cache").rglob("*.nbi"))


@pytest.mark.parametrize("is_cached", [False, True])
def test_kernels_are_recompiled_after_a_callee_changes(tmp_path, read_only_environment, is_cached):
    kernel_directory = tmp_path / "source/models/kernels"
    (kernel_directory / "caller.py").write_text(CALLER_SOURCE)
    if is_cached:
        (kernel_directory / "__pycache__").unlink()
    command = [
        sys.executable,
        "-BP",
        "-c",
        "from models.kernels.caller import call_kernel as f; print(f())",
    ]
    for value in (1, 22):
        (kernel_directory / "callee.py").write_text(CALLEE_SOURCE.format(value=value))
        assert (
            int(subprocess.check_output(command, env=build_environment(read_only_environment)))
            == value
        )
    assert bool(list(tmp_path.rglob("*.nbi"))) == is_cached
