import os
import subprocess
import sys

_SCRIPT = """
import sys
import models.extractors.network
print(*(name for name, module in sys.modules.items() if module))
"""


def test_import_loads_no_telemetry_or_torch_and_writes_nothing_to_home(tmp_path):
    loaded_modules = subprocess.check_output(
        [sys.executable, "-P", "-c", _SCRIPT], env=os.environ | {"HOME": str(tmp_path)}, text=True
    ).split()
    assert "openvino" in loaded_modules
    assert not {"torch", "openvino_telemetry"} & set(loaded_modules)
    assert not list(tmp_path.iterdir())
