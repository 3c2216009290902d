"""Entry point of `python -m benchmarks.faults`."""

import signal
import sys

import typer

from benchmarks.faults import bombs, bulk_operations, fuzzing, kills, outages, soak

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (kills, bulk_operations, outages, fuzzing, bombs, soak):
    cli.command(module.__name__.rpartition(".")[2].replace("_", "-"))(module.main)

if __name__ == "__main__":
    # Raise SystemExit, so that context managers stop the servers and unmount the disks.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    cli()
