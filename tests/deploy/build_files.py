"""Reads the Dockerfile, .dockerignore and docker-compose.yml."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def _has_compose():
    command = ["docker-compose", "version", "--short"]
    return shutil.which(command[0]) and not subprocess.check_output(command).startswith(b"1.")


needs_compose = pytest.mark.skipif(not _has_compose(), reason="docker-compose 2 or later is needed")


def read_compose_config(*options, **variables):
    """Return docker-compose.yml as Compose resolves it with only `variables` set."""
    files = ["--file", CHECKOUT / "docker-compose.yml", "--env-file", os.devnull]
    result = subprocess.run(
        ["docker-compose", *files, *options, "config", "--format", "json"],
        env={"PATH": os.environ["PATH"], **variables},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def read_instructions(target, keyword):
    """Return the arguments of each `keyword` instruction in `target` and its base stages."""
    stages, stage = {}, []
    for line in (CHECKOUT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        instruction, _, arguments = line.partition(" ")
        if instruction == "FROM":
            parent, _, name = arguments.split()
            stage = stages[name] = [*stages.get(parent, [])]
        stage.append((instruction, arguments))
    return [arguments for instruction, arguments in stages[target] if instruction == keyword]


def read_image_variables(target):
    pairs = [pair for line in read_instructions(target, "ENV") for pair in shlex.split(line)]
    return dict(pair.split("=", 1) for pair in pairs)


def copy_build_context(directory):
    """Copy the files that .dockerignore admits from the working tree to `directory`."""
    lines = (CHECKOUT / ".dockerignore").read_text().splitlines()
    first_rule, *rules = [line for line in lines if not line.startswith("#")]
    assert first_rule == "*"
    ignore_function = shutil.ignore_patterns(
        *(rule[3:] for rule in rules if rule.startswith("**/"))
    )
    directory.mkdir()
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, directory / name, ignore=ignore_function)
        else:
            shutil.copy(CHECKOUT / name, directory)
    return directory
