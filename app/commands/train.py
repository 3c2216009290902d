"""`reid train` and `reid evaluate`, whose options are the fields of their requests."""

from typing import Annotated, Any

import typer

from app.commands.options import AsJson, add_model_options, drop_unset_options
from app.queue.job_requests import (
    TRAIN_REQUESTS,
    EvaluateRequest,
    TrainRequest,
    parse_train_request,
)
from app.schemas.values import DEFAULT_GALLERY
from app.settings import Settings
lazy from app.commands.job_progress import report_job_outcome, run_job_to_completion
lazy from app.services.context import open_context
lazy from app.services.jobs import jobs

Wait = Annotated[bool, typer.Option(help="Follow the job to its end, or only queue it.")]


def _submit_job(request: TrainRequest | EvaluateRequest, *, wait: bool, as_json: bool) -> None:
    gallery = request.gallery or DEFAULT_GALLERY
    with open_context(Settings()) as context:
        if isinstance(request, TrainRequest):
            job = jobs.submit_training(context, gallery=gallery, request=request)
        else:
            job = jobs.submit_evaluation(context, gallery=gallery, request=request)
        report_job_outcome(run_job_to_completion(context, job) if wait else job, as_json=as_json)


@add_model_options(
    [
        (None, TrainRequest),
        *((f"--method {method}", request) for method, request in TRAIN_REQUESTS.items()),
    ]
)
def train_model(wait: Wait = True, as_json: AsJson = False, **options: Any) -> None:
    """Fit a model to a gallery's images. Activate it only if held-out validation improves."""
    options["extractors"] = [
        name.strip() for names in options["extractors"] or [] for name in names.split(",")
    ]
    _submit_job(parse_train_request(drop_unset_options(options)), wait=wait, as_json=as_json)


@add_model_options([(None, EvaluateRequest)])
def evaluate_model(wait: Wait = True, as_json: AsJson = False, **options: Any) -> None:
    """Measure a model on a gallery's labelled images that it was not trained on."""
    _submit_job(EvaluateRequest(**drop_unset_options(options)), wait=wait, as_json=as_json)
