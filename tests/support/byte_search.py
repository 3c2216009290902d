"""Searches the files in a directory for byte strings."""

import json
import subprocess
import sys

# Runs in a subprocess, since closing a database file would release this process's locks on it.
_SEARCH_SCRIPT = """
import json, os, pathlib, sys
patterns, matches = json.load(sys.stdin), {}
for path in (pathlib.Path(root, name) for root, _, names in os.walk(sys.argv[1]) for name in names):
    try:
        data = path.read_bytes() + path.name.encode()
    except OSError:
        continue
    matches |= {pattern: path.name for pattern in patterns if bytes.fromhex(pattern) in data}
print(json.dumps(matches))
"""


def find_bytes(directory, patterns):
    """Map each of `patterns` that occurs under `directory` to the name of a file with it."""
    patterns_json = json.dumps([pattern.hex() for pattern in patterns])
    command = [sys.executable, "-I", "-S", "-c", _SEARCH_SCRIPT, directory]
    result = subprocess.run(
        command, input=patterns_json, capture_output=True, text=True, check=True
    )
    return {bytes.fromhex(pattern): name for pattern, name in json.loads(result.stdout).items()}
