"""Trains a network on a job's images, which are read from the database."""

import time
from functools import partial

import numpy as np

from app.errors import RequestError
from app.queue.job_requests import TrainRequest
from app.services.context import Context
from app.services.jobs.sample_sheets import store_samples
from app.services.models.crop_embedding import load_vectors, read_cameras, read_crops
from app.services.training.base_model import get_default_extractors
from app.services.training.label_arrays import read_capture_times
from app.services.training.training_plan import LabelledRows, TrainingPlan
from models.arrays import Floats, Integers, Mask
from models.atomic_files import write_atomically
from models.errors import ModelError
from models.extractors.sources import Source
from models.extractors.spec import NetworkSpec
from models.methods import METHODS
from models.training import teacher
from models.training.settings import (
    STUDENT_BACKBONE,
    DistillableSettings,
    NetworkSettings,
    get_default_backbone,
)
from models.training.task import ImageSet, StoredNetwork, TrainingTask, TranslationSamples
from worker.attempt import Attempt
from worker.gpu import find_gpu
from worker.training.descriptor_files import DescriptorFiles
from worker.training.fit_result import FitResult, create_progress_callback, reindex_cameras
lazy from models.networks.trainable import TorchNetwork, count_parameters

_CHECKPOINT_FILE = "training.pt"
_TEACHER_FILE = "guide.npy"
# The job's progress after each step, as a fraction of its progress after `fit_network`.
_EXTRACTED_PROGRESS = 0.03
_TEACHER_PROGRESS = 0.06
_TRAINED_PROGRESS = 0.99
# ResNet-18 is below this, and ResNet-50 and ViT-S are above it.
_LARGE_PARAMETER_COUNT = 15_000_000


def _fit_subspace_teacher(
    attempt: Attempt,
    request: TrainRequest,
    plan: TrainingPlan,
    start_time: float,
    end_progress: float,
) -> Floats:
    registry, seconds = attempt.context.registry, 60 * request.max_minutes
    specs = get_default_extractors(
        "auto", registry.get_model(attempt.read_gallery().model).extractors
    )
    files = DescriptorFiles(attempt, plan.training.ids, registry.get_descriptor_methods(specs))
    files.extract_descriptors(
        0, _EXTRACTED_PROGRESS * end_progress, start_time + teacher.EXTRACTION_DEADLINE * seconds
    )
    deadline, rows = start_time + teacher.FIT_DEADLINE * seconds, files.find_existing_rows()
    progress_range = _EXTRACTED_PROGRESS * end_progress, _TEACHER_PROGRESS * end_progress
    embeddings = teacher.fit_teacher_embeddings(
        files.read_descriptors(rows),
        plan.training.labels.select_rows(rows),
        request.seed,
        create_progress_callback(attempt, "fitting", *progress_range, deadline),
    )
    vectors = np.zeros((files.extracted_count, embeddings.shape[1]), np.float32)
    vectors[rows] = embeddings
    return vectors


def _get_teacher_embeddings(
    attempt: Attempt,
    request: TrainRequest,
    plan: TrainingPlan,
    network: NetworkSpec,
    start_time: float,
    end_progress: float,
) -> Floats | None:
    """Return the active head's vectors, or else a new subspace model's if `network` needs them."""
    with attempt.lock_per_image_files() as is_allowed:
        if is_allowed and (path := attempt.restore_file(_TEACHER_FILE)):
            saved_vectors: Floats = np.load(path)
            return saved_vectors
    if attempt.restore_file(_CHECKPOINT_FILE):
        return None
    context, gallery, ids = attempt.context, attempt.read_gallery(), plan.training.ids
    if (active_model := context.registry.get_model(gallery.model)).head:
        attempt.log(f"Initializing clusters from {active_model.name}")
        vectors_by_id = load_vectors(context, gallery, active_model.name, ids, lambda *_: None)
        zeros = np.zeros(active_model.dimension, np.float32)
        vectors = np.stack([vectors_by_id.get(image_id, zeros) for image_id in ids])
    elif not network.is_reid_trained:
        attempt.log("Fitting a subspace model to initialize the clusters")
        vectors = _fit_subspace_teacher(attempt, request, plan, start_time, end_progress)
    else:
        return None
    with attempt.lock_per_image_files() as is_allowed:
        if is_allowed:
            with (
                write_atomically(attempt.directory / _TEACHER_FILE) as path,
                path.open("wb") as file,
            ):
                np.save(file, vectors)
            attempt.persist_file(_TEACHER_FILE)
    return vectors


def _open_images(context: Context, images: LabelledRows) -> ImageSet:
    ids = np.array(images.ids)

    def mask_existing_rows(rows: Integers) -> Mask:
        return np.isin(ids[rows], list(read_cameras(context, ids[rows].tolist())))

    with context.database.read() as connection:
        times = read_capture_times(connection, images.ids)
    return ImageSet(
        lambda rows: read_crops(context, ids[rows].tolist()),
        images.labels,
        mask_existing_rows,
        times,
    )


def _save_samples(attempt: Attempt, plan: TrainingPlan, samples: TranslationSamples) -> None:
    assert plan.source is not None
    source = {plan.source.ids[row]: image for row, image in samples.source.items()}
    target = {plan.training.ids[row]: image for row, image in samples.target.items()}
    with attempt.context.database.write() as connection:
        store_samples(connection, attempt.job_id, samples.step, source, target)


def _locate_network(context: Context, spec: object) -> StoredNetwork:
    assert isinstance(spec, NetworkSpec)
    return StoredNetwork(spec, context.registry.fetch_network(spec))


def _select_initial_network(
    attempt: Attempt,
    request: TrainRequest,
    plan: TrainingPlan,
    settings: NetworkSettings,
    on_gpu: bool,
) -> tuple[StoredNetwork, str | None]:
    """Return the network to train and its model's name. On a GPU, prefer a student's teacher."""
    context, registry = attempt.context, attempt.context.registry
    if not plan.extractors:
        location = settings.preset_backbone or get_default_backbone(on_gpu=on_gpu)
        attempt.log(f"Initializing from {location}, pretrained on ImageNet")
        model = registry.add_model(Source(location=location))
        return _locate_network(context, model.extractors[0]), model.name
    parent = registry.find_model(plan.parent or "")
    is_student = parent and parent.training and parent.training.report.get("distilled")
    teacher_model = registry.find_model(parent.parent or "") if parent and is_student else None
    if teacher_model and on_gpu and not request.extractors:
        attempt.log(f"Initializing from {teacher_model.name}, the teacher of {plan.parent}")
        return _locate_network(context, teacher_model.extractors[0]), teacher_model.name
    return _locate_network(context, plan.extractors[0]), plan.parent


def _select_student(
    attempt: Attempt, settings: NetworkSettings, network: StoredNetwork, on_gpu: bool
) -> StoredNetwork | None:
    if not isinstance(settings, DistillableSettings) or settings.distill is False:
        return None
    is_large = count_parameters(network.directory) > _LARGE_PARAMETER_COUNT
    if not (settings.distill or (on_gpu and is_large)):
        return None
    try:
        model = attempt.context.registry.add_model(Source(location=STUDENT_BACKBONE))
    except (ModelError, RequestError) as error:
        if settings.distill:
            raise
        attempt.log(f"The network will not be distilled: {error}")
        return None
    return _locate_network(attempt.context, model.extractors[0])


def fit_network(
    attempt: Attempt, request: TrainRequest, plan: TrainingPlan, end_progress: float
) -> FitResult:
    """Train and export a network. `end_progress` is the job's progress when this returns."""
    start_time, context = time.monotonic(), attempt.context
    settings, on_gpu = request.method_settings, find_gpu(attempt) is not None
    assert isinstance(settings, NetworkSettings)
    network, parent = _select_initial_network(attempt, request, plan, settings, on_gpu)
    student, embeddings = _select_student(attempt, settings, network, on_gpu), None
    if settings.uses_teacher:
        embeddings = _get_teacher_embeddings(
            attempt, request, plan, network.spec, start_time, end_progress
        )
    attempt.restore_file(_CHECKPOINT_FILE)  # Downloads it, if another worker wrote it.
    start_progress = 0 if embeddings is None else _TEACHER_PROGRESS * end_progress
    task = TrainingTask(
        initial_network=network,
        images=_open_images(context, plan.training),
        teacher_embeddings=embeddings,
        source=_open_images(context, plan.source) if plan.source else None,
        student=student,
        seed=request.seed,
        device=context.settings.device,
        start_time=start_time,
        checkpoint_path=attempt.directory / _CHECKPOINT_FILE,
        on_progress=create_progress_callback(
            attempt, "training", start_progress, _TRAINED_PROGRESS * end_progress
        ),
        on_samples=partial(_save_samples, attempt, plan),
        on_checkpoint=partial(attempt.persist_file, _CHECKPOINT_FILE),
    )
    method = METHODS[request.method].create_estimator(settings).fit(task)
    attempt.start_stage("exporting", _TRAINED_PROGRESS * end_progress, end_progress)
    rows, cameras = reindex_cameras(plan.training.select_rows(method.rows_), plan.camera_names)

    def export_network(
        trained_network: TorchNetwork, teacher: FitResult | None = None
    ) -> FitResult:
        spec = context.registry.store_network(trained_network.save_to_directory)
        return FitResult(
            extractors=[spec],
            head=None,
            dimension=context.registry.open_extractor(spec).dimension,
            parent=parent,
            rows=rows,
            cameras=cameras,
            report=method.report_ | ({"distilled": True} if teacher else {}),
            teacher=teacher,
        )

    fit_result = export_network(method.network_)
    return export_network(method.student_, fit_result) if method.student_ else fit_result
