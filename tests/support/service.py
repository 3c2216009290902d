"""Runs the real `reid` command, for the tests and the benchmarks."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

REID_EXECUTABLE = str(Path(sys.executable).with_name("reid"))


def build_environment(variables):
    inherited_variables = {
        name: value for name, value in os.environ.items() if not name.startswith("REID_")
    }
    return inherited_variables | {name: str(value) for name, value in variables.items()}


def run_reid(*arguments, cwd=None, **variables):
    return subprocess.run(
        [REID_EXECUTABLE, *map(str, arguments)],
        env=build_environment(variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=3600,
        check=False,
    )


def run_reid_checked(*arguments, **variables):
    """Run `reid` with `arguments`, assert exit status 0, and return its standard output."""
    result = run_reid(*arguments, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


@dataclass
class Service:
    client: httpx.Client
    process: subprocess.Popen
    log_file: Path
    variables: dict

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def data_directory(self):
        return Path(self.variables["REID_DATA_DIR"])

    def connect(self, gallery):
        """Return a client that adds `gallery` to every request. Pass queries as `params`."""
        params = {"gallery": gallery}
        return create_local_client(self.client.base_url, params=params, headers=self.client.headers)

    def create_gallery(self, **fields):
        name = uuid.uuid4().hex
        self.client.post("/galleries", json={"name": name, **fields}).raise_for_status()
        return self.connect(name)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def build_auth_headers(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def create_local_client(url, **options):
    # There is no TLS here, and loading the certificates would take longer than most tests.
    return httpx.Client(base_url=url, timeout=600, trust_env=False, verify=False, **options)


@contextmanager
def run_service(command="serve", *, cwd=None, key=None, port=0, **variables):
    """Run the service, by default on a free port, in the block. Its client sends `key`."""
    with tempfile.NamedTemporaryFile() as log_file:
        log_path = Path(log_file.name)
        process = subprocess.Popen(
            [REID_EXECUTABLE, command, "--port", str(port)],
            env=build_environment(variables),
            cwd=cwd,
            stdout=log_file,
            stderr=subprocess.STDOUT,
        )
        try:
            deadline = time.monotonic() + 300
            while not (url_match := re.search(r"Serving at (\S+),", log_path.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the service did not start:\n{log_path.read_text()}")
                time.sleep(0.01)
            local_url = url_match[1].replace("//0.0.0.0:", "//127.0.0.1:")
            with create_local_client(local_url, headers=build_auth_headers(key)) as client:
                client.get("/ready").raise_for_status()
                yield Service(client, process, log_path, variables)
        finally:
            process.terminate()
            process.wait(60)
