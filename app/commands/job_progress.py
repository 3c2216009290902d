"""Shows a job in the terminal: its progress while it runs, and then its result."""

import shlex
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

from app.audit.entry import record_job
from app.database.jobs import UNFINISHED_STATUSES
from app.errors import ConflictError
from app.queue.local_worker import run_local_worker
from app.services.context import Context
from app.services.jobs.jobs import Job, cancel_job, get_job, read_log

_METRIC_LABELS = {"rank1": "rank-1", "map": "mAP", "minp": "mINP"}


def watch_job(context: Context, job_id: int) -> Job:
    """Print the job's log and progress to standard error until it ends, then return it."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    console, last_line_id = Console(stderr=True, highlight=False), 0
    with Progress(
        *columns, TextColumn("{task.fields[left]}"), console=console, transient=True
    ) as progress_bar:
        task = progress_bar.add_task("", total=1, left="")
        while True:
            job = get_job(context, job_id=job_id)
            for line in read_log(context, job_id=job_id, after=last_line_id, limit=10_000).items:
                console.print(line.message, markup=False, emoji=False, soft_wrap=True)
                last_line_id = line.id
            if job.status not in UNFINISHED_STATUSES:
                return job
            time_remaining = (
                job.seconds_left and f"{timedelta(seconds=round(job.seconds_left))} left"
            )
            stage = job.stage if job.status == "running" else "waiting for a worker"
            progress_bar.update(
                task,
                completed=job.progress,
                description=stage or "starting",
                left=time_remaining or "",
            )
            time.sleep(0.2)


def run_job_to_completion(context: Context, job: Job) -> Job:
    """Run `job` on a local worker, without a running service. Ctrl-C cancels it."""
    with run_local_worker(context.settings, only_job=job.id):
        try:
            return watch_job(context, job.id)
        except KeyboardInterrupt:
            with suppress(ConflictError):
                cancel_job(context, job_id=job.id)
                typer.echo(f"Cancelled. To resume, run: reid jobs resume {job.id}", err=True)
            raise


def _print_comparison(result: dict[str, Any]) -> None:
    if comparison := result.get("comparison"):
        changes = {_METRIC_LABELS[key]: comparison[key] for key in ("rank1", "map")}
    elif change := result.get("camera_crossings"):
        changes = {"nearest in another camera": change}
    else:
        return
    table = Table("percent", result["compared_with"], result["model"], "gain, at 95%")
    for name, change in changes.items():
        gain = "{:+.1f} to {:+.1f}".format(*change["gain_interval"])
        table.add_row(name, f"{change['before']:.1f}", f"{change['after']:.1f}", gain)
    Console().print(table)


def print_job(job: Job, *, as_json: bool) -> None:
    result = job.result or {}
    if as_json:
        typer.echo(job.model_dump_json())
    elif job.status != "succeeded":
        typer.echo(f"Job {job.id}: {job.status}" + (f": {job.error}" if job.error else "."))
    elif job.kind == "evaluate":
        metrics = ", ".join(f"{name} {result[key]:.1f}" for key, name in _METRIC_LABELS.items())
        typer.echo(f"{result['model']}: {metrics}")
        typer.echo(f"{result['queries']} queries, of which {result['skipped']} had no true match.")
        for warning in result["warnings"]:
            typer.echo(f"Warning: {warning}.")
    elif job.kind == "video":
        typer.echo(f"{result['track_count']} tracks, with {result['image_count']} images.")
    elif job.kind == "link":
        typer.echo(f"{result['person_count']} people, in {result['track_count']} tracks.")
    elif job.kind == "suggest":
        typer.echo(f"{result['suggestions']} suggestions, of {result['images']} images.")
    else:
        _print_comparison(result)
        if result.get("activated", True):
            typer.echo(f"{result['model']} serves the gallery {job.gallery!r}.")
        else:
            command = ["reid", "models", "activate", result["model"], f"--gallery={job.gallery}"]
            typer.echo(f"{result['model']} is not active: {result['reason']}.")
            if result.get("review_with"):
                query = urlencode({"gallery": job.gallery, "compare": result["model"]})
                typer.echo(f"To review it, open the console at /#/review?{query}")
            typer.echo(f"To serve it, run: {shlex.join(command)}")


def report_job_outcome(job: Job, *, as_json: bool) -> None:
    """Print the result of `job`. Exit with status 1 if it failed or was cancelled."""
    record_job(job.id)
    print_job(job, as_json=as_json)
    if job.status in ("failed", "cancelled"):
        raise typer.Exit(1)
