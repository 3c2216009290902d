"""Access control for models, by the request's API key.

A trained model reveals data of its training gallery, so a restricted key sees only its galleries'
models. A model trained elsewhere that serves them is shown without its training metadata.
"""

import sqlalchemy as sa

from app.auth.authorization import get_principal
from app.database.tables import galleries, jobs
from app.errors import NotFoundError
from app.registry.model_record import Model
from app.services.context import Context
from models.extractors.spec import DESCRIPTORS


def list_visible_models(context: Context) -> list[Model]:
    principal, registered_models = get_principal(), context.registry.list_models()
    if not principal.is_gallery_scoped:
        return registered_models
    training_jobs = sa.select(jobs.c.id).where(
        jobs.c.kind == "train", principal.build_access_condition(jobs.c.gallery_id)
    )
    model_query = sa.select(galleries.c.model, galleries.c.previous_model, galleries.c.next_model)
    with context.database.read() as connection:
        accessible_job_ids = set(connection.scalars(training_jobs))
        rows = connection.execute(
            model_query.where(principal.build_access_condition(galleries.c.id))
        )
        used_names = {name for row in rows for name in row}
    visible_models = []
    for model in registered_models:
        if model.training is None or model.training.job in accessible_job_ids:
            visible_models.append(model)
        elif model.name in used_names:
            visible_models.append(
                Model(**model.model_dump(exclude={"cameras", "parent", "training"}))
            )
    return visible_models


def get_visible_model(context: Context, name: str) -> Model:
    """Return the model `name`. Raise the same `NotFoundError` if it is hidden or missing."""
    if not get_principal().is_gallery_scoped or name in DESCRIPTORS:
        return context.registry.reload_model(name)
    for model in list_visible_models(context):
        if model.name == name:
            return model
    raise NotFoundError(f"there is no model named {name!r} for this key's galleries")
