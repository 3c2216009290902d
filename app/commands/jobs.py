"""`reid jobs`"""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.commands.options import AsJson
from app.commands.train import Wait
from app.errors import InvalidError, NotFoundError
from app.settings import Settings
lazy from app.commands import job_progress
lazy from app.services.context import open_context
lazy from app.services.jobs import jobs
lazy from app.services.jobs.jobs import cancel_job, get_job, list_sheets, render_sheet, resume_job

cli = typer.Typer(help="List, follow, cancel and resume jobs.")

JobId = Annotated[int, typer.Argument(min=0, max=2**63 - 1, metavar="ID")]
AnyGallery = Annotated[str | None, typer.Option(help="By default, all.")]


@cli.callback(invoke_without_command=True)
def _list_by_default(
    invocation: typer.Context, gallery: AnyGallery = None, as_json: AsJson = False
) -> None:
    if invocation.invoked_subcommand is None:
        list_jobs(gallery=gallery, as_json=as_json)


@cli.command("list")
def list_jobs(
    gallery: AnyGallery = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 20,
    as_json: AsJson = False,
) -> None:
    """Show the latest jobs."""
    with open_context(Settings()) as context:
        page = jobs.list_jobs(context, gallery=gallery, status=[], before=0, limit=limit)
    if as_json:
        typer.echo(page.model_dump_json())
        return
    table = Table("id", "kind", "gallery", "status", "done", "model", "created, UTC")
    for job in page.items:
        model = (job.result or job.settings).get("model", "")
        cells = job.id, job.kind, job.gallery, job.status, f"{job.progress:.0%}", model
        table.add_row(*(Text(str(cell)) for cell in cells), f"{job.created_at:%Y-%m-%d %H:%M}")
    Console().print(table)


@cli.command("show")
def show_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's status or result."""
    with open_context(Settings()) as context:
        job_progress.print_job(get_job(context, job_id=job_id), as_json=as_json)


@cli.command("watch")
def follow_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Print a job's log and follow it to its end. Ctrl-C leaves it running."""
    with open_context(Settings()) as context:
        job_progress.report_job_outcome(job_progress.watch_job(context, job_id), as_json=as_json)


@cli.command("samples")
def export_sample_sheet(
    job_id: JobId,
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The PNG file to write.")],
    step: Annotated[int | None, typer.Option(min=0, help="By default, the latest.")] = None,
) -> None:
    """Write a style transfer's sample sheet: images above their translations."""
    if file.suffix.lower() != ".png" or not file.parent.is_dir():
        raise InvalidError("name a .png file in an existing directory")
    with open_context(Settings()) as context:
        steps = [sheet.step for sheet in list_sheets(context, job_id=job_id)]
        if not steps:
            raise NotFoundError(f"job {job_id} has no sample sheets")
        if step not in (None, *steps):
            raise NotFoundError(f"job {job_id} has sample sheets of these steps: {steps}")
        file.write_bytes(render_sheet(context, job_id=job_id, step=step or steps[-1]))


@cli.command("cancel")
def run_cancel_command(job_id: JobId) -> None:
    """Stop a queued or running job."""
    with open_context(Settings()) as context:
        cancel_job(context, job_id=job_id)
    typer.echo(f"Job {job_id} is cancelled.")


@cli.command("resume")
def run_resume_command(job_id: JobId, wait: Wait = True, as_json: AsJson = False) -> None:
    """Resume a cancelled or failed job."""
    with open_context(Settings()) as context:
        job = resume_job(context, job_id=job_id)
        job_progress.report_job_outcome(
            job_progress.run_job_to_completion(context, job) if wait else job, as_json=as_json
        )
