"""Fits a head to the descriptors of a job's images."""

import time
from functools import partial

from threadpoolctl import threadpool_limits

from app.queue.job_requests import TrainRequest
from app.services.training.training_plan import TrainingPlan
from models.cpu_count import CPU_COUNT
from models.methods import METHODS
from worker.attempt import Attempt
from worker.gpu import MIN_GPU_IMAGES, find_gpu
from worker.training.descriptor_files import DescriptorFiles
from worker.training.fit_result import FitResult, create_progress_callback, reindex_cameras
lazy from models.training.gpu_cosines import compute_cosines_on_device

_EXTRACTED_PROGRESS = 0.47


def fit_head(
    attempt: Attempt,
    request: TrainRequest,
    plan: TrainingPlan,
    files: DescriptorFiles,
    end_progress: float,
) -> FitResult:
    """Extract descriptors and fit a head, which advances the job to `end_progress`."""
    start_time, seconds = time.monotonic(), 60 * request.max_minutes
    files.extract_descriptors(0, _EXTRACTED_PROGRESS * end_progress, start_time + seconds / 2)
    if files.extracted_count < len(plan.training.ids):
        attempt.log(f"Half of max_minutes has elapsed; using {files.extracted_count} images")
    indices = files.find_existing_rows()
    rows, cameras = reindex_cameras(plan.training.select_rows(indices), plan.camera_names)
    descriptors = files.read_descriptors(indices)
    on_progress = create_progress_callback(
        attempt, "fitting", _EXTRACTED_PROGRESS * end_progress, end_progress, start_time + seconds
    )
    estimator = METHODS[request.method].create_estimator(request.method_settings)
    benefits_from_gpu = request.method == "mkssl" and len(indices) >= MIN_GPU_IMAGES
    if benefits_from_gpu and (gpu := find_gpu(attempt)):
        attempt.log("Computing the kernels on the GPU")
        estimator.cosine_function = partial(compute_cosines_on_device, gpu.device)
    with threadpool_limits(CPU_COUNT, "blas"):
        estimator.fit(descriptors, **vars(rows.labels), seed=request.seed, on_progress=on_progress)
    first_rows = [descriptor.values[:1] for descriptor in descriptors]
    return FitResult(
        extractors=plan.extractors,
        head=attempt.context.registry.store_head(estimator.head_),
        dimension=estimator.transform(first_rows).shape[1],
        parent=plan.parent,
        rows=rows,
        cameras=cameras,
        report=estimator.report_,
    )
