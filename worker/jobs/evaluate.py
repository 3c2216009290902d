"""Measures a model on a gallery's labelled images."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from app.queue.job_requests import EvaluateRequest
from app.services.models.crop_embedding import load_vectors
from app.services.training.evaluation_plan import plan_evaluation
from models.arrays import Integers
from models.errors import DatasetError
from models.evaluation.metrics import Labels, score_rankings
from models.evaluation.split_scoring import rank_gallery
from worker.attempt import Attempt


class EvaluationResult(BaseModel):
    """Retrieval metrics in percent. `cmc[0]` is rank 1. `skipped` queries have no true match.

    `trained_identities` is the number of the `identities` that the model was trained on.
    """

    model: str
    rank1: float
    map: float
    minp: float
    cmc: list[float]
    identities: int
    trained_identities: int
    searched: int
    queries: int
    skipped: int
    cross_camera: bool
    warnings: list[str]


def run_evaluation_job(attempt: Attempt) -> EvaluationResult:
    context, gallery = attempt.context, attempt.read_gallery()
    plan = plan_evaluation(context, gallery, EvaluateRequest.model_validate(attempt.settings))
    ids, model = plan.metadata.ids, plan.model
    image_ids = ids[np.union1d(plan.queries, plan.searched)].tolist()
    vectors = load_vectors(
        context, gallery, model.name, image_ids, attempt.start_stage("embedding", 0, 0.6)
    )
    query_rows, gallery_rows = (
        rows[np.isin(ids[rows], list(vectors))] for rows in (plan.queries, plan.searched)
    )
    if not (len(query_rows) and len(gallery_rows)):
        raise DatasetError("evaluation stopped: all query or gallery images have been erased")
    query_vectors, gallery_vectors = (
        np.stack([vectors[image_id] for image_id in ids[rows]])
        for rows in (query_rows, gallery_rows)
    )
    report_progress = attempt.start_stage("ranking", 0.6, 1)

    def iterate_rankings() -> Iterator[Integers]:
        for query_index, order in enumerate(rank_gallery(query_vectors, gallery_vectors, None)):
            report_progress(query_index, len(query_vectors))
            yield order

    labels = [
        Labels(plan.metadata.labels.identities[rows], plan.views[rows])
        for rows in (query_rows, gallery_rows)
    ]
    scores = score_rankings(iterate_rankings(), *labels, drop_same_camera=True)
    identity_count = len(np.unique(labels[1].identities))
    trained_count = len(np.unique(labels[1].identities[plan.is_trained[gallery_rows]]))
    warnings = []
    if model.training is not None and model.training.job is None:
        warnings.append("the model was imported, and may have been trained on these images")
    if trained_count:
        warnings.append(
            f"the model was trained on {trained_count} of these {identity_count} identities, "
            "so it will score lower on new people"
        )
    return EvaluationResult(
        model=model.name,
        rank1=100 * scores.cmc[0],
        map=100 * scores.mean_ap,
        minp=100 * scores.mean_inp,
        cmc=(100 * scores.cmc).tolist(),
        identities=identity_count,
        trained_identities=trained_count,
        searched=len(gallery_rows),
        queries=len(query_rows),
        skipped=scores.skipped,
        cross_camera=plan.cross_camera,
        warnings=warnings,
    )
