"""Tests the log's output stream and format."""

import os
import pty
import subprocess
import sys

from tests.support.observability import filter_log_records
from tests.support.service import build_environment

SCRIPT_PREAMBLE = """
import logging, threading, warnings
from app.observability.log_output import configure_logging
from app.settings import Settings
configure_logging(Settings(), job_id=7)
log = logging.getLogger("app")
"""


def spawn_python(code, **options):
    command = [sys.executable, "-c", SCRIPT_PREAMBLE + code]
    return subprocess.Popen(command, env=build_environment({}), text=True, **options)


def test_warnings_and_uncaught_exceptions_are_logged_as_records():
    code = """
log.debug("unseen")
log.info("two\\nlines at %s", "redis://:sesame@host")
warnings.warn("careful")
(thread := threading.Thread(target=lambda: 1 / 0)).start()
thread.join()
int("Ada".lower())
"""
    with spawn_python(code, stderr=subprocess.PIPE) as process:
        log = process.communicate()[1]
    info_record, warning_record, thread_error_record, fatal_record = filter_log_records(
        log, job_id=7
    )
    assert info_record["message"] == "two\nlines at redis://:***@host"
    assert "careful" in warning_record["message"]
    assert "ZeroDivisionError" in thread_error_record["exception"]
    assert fatal_record["exception"].endswith("with base 10: ***")


def test_terminal_output_is_plain_text():
    master_fd, terminal_fd = pty.openpty()
    with spawn_python("log.info('Hello.')", stderr=terminal_fd):
        os.close(terminal_fd)
        assert os.read(master_fd, 1000).split()[1:] == [b"info", b"Hello.", b"job_id=7"]
    os.close(master_fd)


def test_a_full_pipe_does_not_block_logging():
    with spawn_python("for n in range(15_000): log.info(n)", stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0
