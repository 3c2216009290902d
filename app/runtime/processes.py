"""Child processes that run a module of this package, and exit with their parent."""

import os
import signal
import subprocess
import sys
import threading


def build_module_command(module: str, *arguments: object) -> list[str]:
    """Return the command that runs `module`. `-P` keeps the working directory off `sys.path`."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def spawn_process(
    command: list[str], variables: dict[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Start `command` in its own process group, so that only the parent receives Ctrl-C."""
    environment = os.environ | (variables or {})
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, process_group=0)


def exit_with_parent() -> None:
    """Send SIGTERM to this child process when its parent closes the pipe or exits."""

    def wait_for_parent_exit() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()
