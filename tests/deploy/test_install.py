"""Tests `reid demo` installed outside the checkout, in a directory with user Python files."""

import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.deploy.build_files import copy_build_context
from tests.support.jobs import wait_for_success
from tests.support.service import run_service

_OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--quiet"]
_PACKAGES = ("app", "worker", "models", "migrations")


def run_command(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(source):
    run_command(sys.executable, "-m", "pip", "wheel", *_OFFLINE, ".", cwd=source)
    [wheel_path] = source.glob("*.whl")
    return wheel_path


def create_git_repository(source):
    """Commit `source` to a new repository, as a clone would lack uncommitted changes."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "All"]):
        run_command("git", *settings, *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def install_root(tmp_path_factory):
    """A fixed install path. Numba's cache is keyed by path and contents, so it compiles once."""
    return tmp_path_factory.mktemp("install")


@pytest.fixture
def prefix(install_root):
    """An empty virtual environment that reuses this interpreter's libraries.

    Python does not process .pth files in a directory that a .pth file adds, so the checkout's
    editable install is not importable.
    """
    directory = install_root / "environment"
    venv.create(directory, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    return directory


@pytest.fixture
def user_directory(tmp_path):
    directory = tmp_path / "user"
    (directory / "models").mkdir(parents=True)
    for name in ("app.py", "worker.py", "migrations.py", "models/__init__.py"):
        (directory / name).write_text(f"raise SystemExit('imported the unrelated {name}')")
    return directory


@pytest.mark.parametrize("create_package", [build_wheel, create_git_repository])
@pytest.mark.slow_with(create_package=create_git_repository)
def test_the_demo_runs(create_package, prefix, install_root, user_directory, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python, source = prefix / "bin/python", copy_build_context(tmp_path / "source")
    install_arguments = [
        "install",
        "--ignore-installed",
        "--no-compile",
        *_OFFLINE,
        create_package(source),
    ]
    run_command(python, "-P", "-m", "pip", *install_arguments)
    shutil.rmtree(source)
    script = f"for name in {_PACKAGES}: print(*__import__(name).__path__)"
    directories = run_command(python, "-P", "-c", script).splitlines()
    assert [Path(directory).is_relative_to(prefix) for directory in directories] == [True] * len(
        _PACKAGES
    )

    monkeypatch.setattr("tests.support.service.REID_EXECUTABLE", str(prefix / "bin/reid"))
    initial_files = set(user_directory.rglob("*"))
    variables = {
        "REID_MODEL": "gog",
        "REID_JOB_NICENESS": 0,
        "NUMBA_CACHE_DIR": install_root / "numba",
    }
    with run_service("demo", cwd=user_directory, **variables) as service:
        printed_pairs = re.findall(
            r"Probe \d+: (figure-\d+).*?(figure-\d+)", service.log, re.DOTALL
        )
        assert [expected == actual for expected, actual in printed_pairs] == [True] * 3
        # The worker and the job are separate processes, which must also import these packages.
        assert wait_for_success(service.client, service.client.post("/evaluate"))["result"][
            "queries"
        ]
        assert "unrelated" not in service.log
    assert set(user_directory.rglob("*")) == initial_files
