"""Fits the travel times between cameras to the vectors of a newly trained model."""

import numpy as np

from app.registry.registry import lock_model
from app.registry.transitions import TransitionRecord, read_trained_transitions, store_transitions
from app.services.training.label_arrays import read_capture_times
from app.services.training.training_plan import TrainingPlan
from models.transitions.fitting import MIN_PEOPLE
from models.transitions.model import Observations
from worker.training.model_vectors import ModelVectors
lazy from models.training.clustering.travel_times import learn_transitions

_MAX_IMAGES = 20_000


def fit_model_transitions(
    model_vectors: ModelVectors, plan: TrainingPlan, start_progress: float, end_progress: float
) -> None:
    """Cluster the training images that have a camera and a time, and store their travel times."""
    attempt, name = model_vectors.attempt, model_vectors.model.name
    ids, labels = np.array(plan.training.ids), plan.training.labels
    with attempt.context.database.read() as connection:
        if read_trained_transitions(connection, name):
            return
        observations = Observations(labels.cameras, read_capture_times(connection, ids.tolist()))
    rows = np.flatnonzero(observations.is_complete)[:_MAX_IMAGES]
    if len(np.unique(observations.times[rows])) < 2 * MIN_PEOPLE:
        return
    progress = attempt.start_stage("learning travel times", start_progress, end_progress)
    vectors_by_id = model_vectors.load_vectors(ids[rows].tolist(), progress)
    rows = rows[np.isin(ids[rows], list(vectors_by_id))]
    if len(rows) < 2 * MIN_PEOPLE:
        return
    vectors = np.stack([vectors_by_id.pop(image_id) for image_id in ids[rows].tolist()])
    transitions = learn_transitions(vectors, labels.select_rows(rows), observations.times[rows])
    record = TransitionRecord.from_fit(transitions, plan.camera_names, plan.read_at)
    with attempt.context.database.write() as connection:
        lock_model(connection, name)
        store_transitions(connection, name, record)
    attempt.log(f"Learned the travel times of {len(transitions.pairs)} camera pairs")
