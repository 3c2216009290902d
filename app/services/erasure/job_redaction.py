"""Redacts erased identities and tracks from job records."""

import json

import sqlalchemy as sa

from app.database.checkpoints import PLAN_CHECKPOINT_NAME
from app.database.connection import Database
from app.database.galleries import Gallery
from app.database.images import is_stored_in
from app.database.jobs import UNFINISHED_STATUSES, update_job
from app.database.tables import galleries, images, job_checkpoints, jobs
from app.runtime.batching import iterate_batches
from app.services.context import Context
from app.services.models.crop_embedding import read_cameras

# A placeholder, because an empty filter list would select all images.
ERASED_NAME = "(erased)"
_IDENTIFYING_LABELS = ("identity", "track")
_BATCH_SIZE = 5000


def _find_existing_names(
    connection: sa.Connection, gallery: Gallery, label: str, names: list[str]
) -> set[str]:
    query, existing_names = (
        sa.select(images.c[label]).where(is_stored_in(gallery)).distinct(),
        set[str](),
    )
    for batch in iterate_batches(names, _BATCH_SIZE):
        existing_names.update(connection.scalars(query.where(images.c[label].in_(batch))))
    return existing_names


def redact_erased_names(database: Database, gallery: Gallery) -> None:
    """Redact from job settings each identity or track name that no stored image has."""
    query = sa.select(jobs.c.id, jobs.c.settings).where(jobs.c.gallery_id == gallery.id)
    with database.read() as connection:
        settings_by_job, erased_names = dict(connection.execute(query).all()), {}
        for label in _IDENTIFYING_LABELS:
            names = {name for item in settings_by_job.values() for name in item.get(label, ())} - {
                ERASED_NAME
            }
            erased_names[label] = names - _find_existing_names(
                connection, gallery, label, list(names)
            )
    for job_id, settings in settings_by_job.items():
        if labels := [
            item
            for item in _IDENTIFYING_LABELS
            if erased_names[item].intersection(settings.get(item, ()))
        ]:
            with database.write() as connection:  # Reread, as replicas run concurrently.
                for _, current_settings in connection.execute(
                    query.filter_by(id=job_id).with_for_update()
                ).all():
                    for label in labels:
                        current_settings[label] = [
                            ERASED_NAME if name in erased_names[label] else name
                            for name in current_settings[label]
                        ]
                    update_job(connection, job_id, settings=current_settings)


def delete_gallery_jobs(database: Database, gallery_id: int) -> None:
    """Delete the jobs of `gallery_id` if that gallery has been erased."""
    with database.write() as connection:
        gallery_exists = sa.exists().where(galleries.c.id == gallery_id)
        connection.execute(jobs.delete().where(jobs.c.gallery_id == gallery_id, ~gallery_exists))


def flag_jobs_with_erased_images(context: Context) -> None:
    """Set `lost_images` on unfinished jobs whose training plan includes a deleted image."""
    plans = sa.select(jobs.c.id, job_checkpoints.c.data).join_from(jobs, job_checkpoints)
    is_plan = job_checkpoints.c.name == PLAN_CHECKPOINT_NAME
    plans = plans.where(is_plan, jobs.c.status.in_(UNFINISHED_STATUSES))
    with context.database.read() as connection:
        rows = connection.execute(plans.where(~jobs.c.lost_images)).all()
    for job_id, plan in rows:
        ids = json.loads(plan)["training"]["ids"]
        if len(read_cameras(context, ids)) < len(ids):
            with context.database.write() as connection:
                update_job(connection, job_id, lost_images=True)
