"""The deletion of a cancelled job's video, from a data directory and from shared storage."""

import time
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from app.database.jobs import update_job
from app.database.tables import job_checkpoints
from app.errors import ConflictError
from app.queue.job_requests import VideoOptions
from app.services.erasure.video_uploads import RESUME_SECONDS, VideoUploads
from app.services.jobs.jobs import cancel_job, resume_job
from app.services.jobs.videos import submit_video
from app.services.startup import ensure_default_gallery
from models.scenes import draw_scene
from tests.support.videos import encode_video


@pytest.mark.parametrize("has_storage", [False, True])
def test_cancelled_jobs_video_is_deleted_after_an_hour(machines, tmp_path, has_storage):
    gateway = machines.open_machine("gateway", storage=has_storage)
    ensure_default_gallery(gateway, model="gog")
    gateway.settings.video_store.mkdir()
    path = encode_video(tmp_path / "door.mp4", [draw_scene([], 0)] * 2)
    submit_time = time.time() - RESUME_SECONDS - 60
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: submit_time)
        job = submit_video(
            gateway, gallery="default", path=path, filename=path.name, options=VideoOptions()
        )
    cancel_job(gateway, job_id=job.id)
    with gateway.database.write() as connection:
        connection.execute(job_checkpoints.insert().values(job_id=job.id, name="Video", data="{}"))
    uploads = VideoUploads(gateway.database, gateway.settings, gateway.registry.store.storage)

    def collect_and_count_files(age_seconds):
        """Return the numbers of uploads and checkpoints, `age_seconds` after the cancellation."""
        with gateway.database.write() as connection:
            finished_at = datetime.now(UTC) - timedelta(seconds=age_seconds)
            update_job(connection, job.id, finished_at=finished_at)
        uploads.collect_files()
        with gateway.database.read() as connection:
            checkpoint_count = len(connection.execute(sa.select(job_checkpoints)).all())
        return len(list(machines.root.glob("*/videos/*"))), checkpoint_count

    assert collect_and_count_files(RESUME_SECONDS - 600) == (1, 1)
    assert collect_and_count_files(RESUME_SECONDS + 1) == (0, 0)
    with pytest.raises(ConflictError, match="upload it again"):
        resume_job(gateway, job_id=job.id)
