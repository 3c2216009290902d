"""`reid import` for videos."""

import json
import time
from collections.abc import Sequence

import typer
from pydantic import BaseModel
from rich.console import Console
from rich.progress import Progress

from app.commands.options import drop_unset_options
from app.escaping import escape_control_characters
from app.importing.videos import VideoEntry
from reid_client import Client, ServiceError
from reid_client.video_responses import VideoResult

# Enough to occupy several workers, without copying a whole archive to the service's disk.
_MAX_PENDING_JOBS = 16
_POLL_INTERVAL_SECONDS = 0.2
_FILE_ERROR_STATUSES = (413, 422)


class _Summary(BaseModel):
    added: int = 0
    repeated: int = 0
    refused: list[str] = []
    videos: list[VideoResult] = []
    person_count: int | None = None


def print_video_labels(entries: Sequence[VideoEntry]) -> None:
    for entry in entries:
        line = vars(entry) | {"name": None, "path": None, "error": None, "refused": entry.error}
        typer.echo(json.dumps(drop_unset_options({"file": entry.name} | line), default=str))


class _VideoImport:
    def __init__(self, client: Client, progress: Progress, video_count: int) -> None:
        self._client, self._progress = client, progress
        self._task = progress.add_task("Importing", total=video_count)
        self.pending_jobs: dict[int, VideoEntry] = {}
        self.summary = _Summary()

    def print_note(self, message: str) -> None:
        message = escape_control_characters(message)
        self._progress.console.print(message, markup=False, emoji=False, soft_wrap=True)

    def submit_video(self, entry: VideoEntry, frame_rate: float | None) -> None:
        if entry.error:
            return self.summary.refused.append(f"{entry.name}: {entry.error}")
        try:
            job_id = self._client.upload_video(
                entry.path,
                camera=entry.camera,
                captured_at=entry.captured_at,
                frame_rate=frame_rate,
            )
        except ServiceError as error:
            if error.status not in _FILE_ERROR_STATUSES:
                raise
            return self.summary.refused.append(f"{entry.name}: {error}")
        self.pending_jobs[job_id] = entry
        return self.print_note(
            f"{entry.name}: job {job_id}, camera {entry.camera}, "
            f"from {entry.captured_at:%F %T %Z} ({entry.time_source})."
        )

    def _record_result(self, name: str, result: VideoResult) -> None:
        self.summary.videos.append(result)
        self.summary.added += result.image_count - result.duplicate_count
        self.summary.repeated += result.duplicate_count
        self.print_note(f"{name}: {result.track_count} tracks, with {result.image_count} images.")
        for warning in result.warnings:
            self.print_note(f"{name}: warning: {warning}.")

    def wait_for_jobs(self, max_pending: int) -> None:
        while len(self.pending_jobs) > max_pending:
            time.sleep(_POLL_INTERVAL_SECONDS)
            running_progress = 0.0
            for job_id, entry in list(self.pending_jobs.items()):
                job = self._client.request("GET", f"/jobs/{job_id}").json()
                if not job["finished_at"]:
                    running_progress += job["progress"]
                    continue
                del self.pending_jobs[job_id]
                if job["status"] == "succeeded":
                    self._record_result(entry.name, VideoResult(**job["result"]))
                else:
                    self.summary.refused.append(f"{entry.name}: {job['error'] or job['status']}")
            finished_count = len(self.summary.videos) + len(self.summary.refused)
            self._progress.update(self._task, completed=finished_count + running_progress)

    def link_people(self) -> None:
        """Wait for the link job that follows the last video."""
        if any(result.track_count for result in self.summary.videos):
            self._progress.update(self._task, description="Linking")
            job_id = self.summary.videos[-1].link_job or self._client.link_people()
            self.summary.person_count = self._client.wait(job_id)["person_count"]


def import_videos(
    client: Client, entries: Sequence[VideoEntry], frame_rate: float | None, *, as_json: bool
) -> None:
    """Upload `entries` and wait for their jobs. Exit with status 1 if any is rejected."""
    with Progress(console=Console(stderr=True, highlight=False), transient=True) as progress:
        video_import = _VideoImport(client, progress, len(entries))
        try:
            for entry in entries:
                video_import.wait_for_jobs(_MAX_PENDING_JOBS - 1)
                video_import.submit_video(entry, frame_rate)
            video_import.wait_for_jobs(0)
            video_import.link_people()
        finally:
            if video_import.pending_jobs:
                video_import.print_note(
                    f"{len(video_import.pending_jobs)} jobs continue; `reid jobs list` shows them."
                )
    summary = video_import.summary
    if as_json:
        typer.echo(summary.model_dump_json())
    else:
        for line in summary.refused:
            typer.echo(f"Refused {escape_control_characters(line)}")
        track_count = sum(result.track_count for result in summary.videos)
        typer.echo(
            f"Added {summary.added} images of {track_count} tracks, "
            f"already there {summary.repeated}, refused {len(summary.refused)} videos."
        )
        if summary.person_count is not None:
            typer.echo(f"The gallery has {summary.person_count} people; `reid people` lists them.")
    raise typer.Exit(1 if summary.refused else 0)
