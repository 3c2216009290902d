"""Tests that `reid-client` has no dependency on the service, and that the service includes it."""

import ast
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

CHECKOUT = Path(__file__).parents[2]
CLIENT_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
sys.modules.update(dict.fromkeys(["app", "models", "numpy", "PIL"]))
from reid_client import AsyncClient, Client, File
Client().close()
print(sys.modules["reid_client"].__file__)
"""


def test_the_source_has_only_the_syntax_of_python_3_11():
    for path in (CHECKOUT / "client" / "reid_client").rglob("*.py"):
        ast.parse(path.read_text("utf-8"), path.name, feature_version=(3, 11))


def test_the_wheel_runs_without_the_service_numpy_or_pillow(tmp_path):
    [wheel] = WheelBuilder(str(CHECKOUT / "client")).build(
        directory=tmp_path, versions=["standard"]
    )
    output = subprocess.check_output([sys.executable, "-I", "-c", CLIENT_SCRIPT, wheel], text=True)
    assert output.startswith(str(wheel))
    assert "reid_client/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_the_service_includes_the_client_and_does_not_require_it():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert not any(name.startswith("reid") for name in project["dependencies"])
    files = WheelBuilder(str(CHECKOUT)).recurse_included_files()
    assert "reid_client/__init__.py" in {file.distribution_path for file in files}
