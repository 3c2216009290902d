"""Finds the processes that a command has started."""

from contextlib import suppress
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="there is no /proc")


def _read_stat(pid):
    state, parent_pid = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    return state, int(parent_pid)


def read_process_state(pid):
    """Return the state code of `pid`: `T` if it is stopped, and `Z` if it has exited."""
    with suppress(OSError, ValueError):
        return _read_stat(pid)[0]
    return "Z"


def read_memory_bytes(pid, name="VmHWM"):
    """Return the field `name` of /proc/PID/status in bytes, by default the peak RSS."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition(f"{name}:")[2].split()[0])


def find_descendants(root_pid):
    """Return the command line of each descendant of `root_pid`, by process id."""
    commands = {}
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            if _read_stat(pid := int(directory.name))[1] == root_pid:
                commands |= {
                    pid: (directory / "cmdline").read_text().split("\0"),
                    **find_descendants(pid),
                }
    return commands


def find_module_process(root_pid, module, *arguments):
    """Return the id of the descendant `python -P -m MODULE ARGUMENTS...`, or None."""
    expected_arguments = [module, *map(str, arguments)]
    commands = find_descendants(root_pid).items()
    return next(
        (
            pid
            for pid, argv in commands
            if argv[3 : 3 + len(expected_arguments)] == expected_arguments
        ),
        None,
    )
