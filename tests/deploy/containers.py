"""Runs Compose services as local processes, with directories as volumes and loopback ports."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.deploy.build_files import read_image_variables, read_instructions
from tests.support.jobs import wait_until
from tests.support.service import find_free_port

_DEBIAN_POSTGRES_DIRECTORIES = sorted(
    map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True
)
PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"], *_DEBIAN_POSTGRES_DIRECTORIES]
)
_PGDATA = "/var/lib/postgresql/data"


class Container:
    def __init__(self, project, name):
        self.service = project.services[name]
        self.process = None
        self._home_directory = project.directory / f"{name}-home"
        self._home_directory.mkdir()
        self._log_path = project.directory / f"{name}.log"
        mounts = {
            volume["target"]: str(project.directory / volume["source"])
            for volume in self.service["volumes"]
        }
        self._substitutions = mounts | {"0.0.0.0": "127.0.0.1", "8000": project.port}
        self._entrypoint, variables = [], {}
        if build := self.service.get("build"):
            self._entrypoint = json.loads(read_instructions(build["target"], "ENTRYPOINT")[-1])
            variables = read_image_variables(build["target"])
            self._substitutions[variables["HOME"]] = str(self._home_directory)
        variables |= self.service.get("environment", {})
        self._options = {
            "cwd": self._home_directory,
            "env": {name: self._substitute_variables(value) for name, value in variables.items()}
            | {"PATH": PATH, "PGPORT": project.postgres_port},
        }
        self._stop_signal = signal.SIGTERM

    def _substitute_variables(self, text):
        pattern = "|".join(map(re.escape, self._substitutions))
        return re.sub(
            rf"(?<![\w.])({pattern})\b", lambda match: self._substitutions[match[0]], text
        )

    @property
    def log(self):
        """The container's output since its last start."""
        return self._log_path.read_text()

    def run_command(self, *command, **options):
        """Run `command` as `docker-compose exec` would."""
        command = list(map(self._substitute_variables, command))
        return subprocess.run(command, capture_output=True, text=True, **self._options, **options)

    def start(self):
        command = list(
            map(self._substitute_variables, [*self._entrypoint, *self.service["command"]])
        )
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)

    def is_healthy(self):
        test_type, *command = self.service["healthcheck"]["test"]
        assert test_type == "CMD"
        return self.run_command(*command).returncode == 0

    def wait_for_condition(self, condition):
        if condition == "service_completed_successfully":
            assert self.process.wait(120) == 0, self.log
        else:
            assert condition == "service_healthy"
            wait_until(lambda: self.process.poll() is not None or self.is_healthy())
            assert self.process.poll() is None, self.log

    def stop(self):
        if self.process:
            self.process.send_signal(self._stop_signal)
            try:
                self.process.wait(60)
            finally:
                self.process.kill()


class Postgres(Container):
    """A container that also emulates the official PostgreSQL image's entrypoint."""

    def __init__(self, project, name):
        super().__init__(project, name)
        self._stop_signal = signal.SIGINT
        self._options["env"]["PGDATA"] = self._substitute_variables(_PGDATA)
        if os.geteuid() == 0:  # PostgreSQL will not run as root.
            self._options["user"] = "nobody"
            for mount in self.service["volumes"]:
                shutil.chown(self._substitute_variables(mount["target"]), "nobody")

    def start(self):
        if not Path(self._substitute_variables(_PGDATA), "PG_VERSION").exists():
            environment = self.service["environment"]
            user, auth = environment["POSTGRES_USER"], environment["POSTGRES_HOST_AUTH_METHOD"]
            self.run_command(
                "initdb", "-U", user, "--auth-host", auth, "-EUTF8", "--no-sync", check=True
            )
            create_statement = f"CREATE DATABASE {environment['POSTGRES_DB']}"
            self.run_command(
                "postgres", "--single", "-F", "postgres", input=create_statement, check=True
            )
        super().start()


class Project:
    def __init__(self, config, directory):
        self.services, self.directory = config["services"], directory
        self.port, self.postgres_port = str(find_free_port()), str(find_free_port())
        for volume in config["volumes"]:
            (directory / volume).mkdir()
        self._containers = {
            name: (Postgres if name == "postgres" else Container)(self, name)
            for name in self.services
        }
        self._started_names = []

    def __getitem__(self, name):
        return self._containers[name]

    def start_services(self, *names):
        """Start the services `names` as `docker-compose up --wait` would."""
        for name in names:
            self._start_container(name)
        for name in names:
            self[name].wait_for_condition("service_healthy")

    def _start_container(self, name):
        if name not in self._started_names:
            for dependency, requirement in self.services[name].get("depends_on", {}).items():
                self._start_container(dependency)
                self[dependency].wait_for_condition(requirement["condition"])
            self[name].start()
            self._started_names.append(name)

    def stop_services(self):
        if self._started_names:
            try:
                self[self._started_names.pop()].stop()
            finally:
                self.stop_services()
