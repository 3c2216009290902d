"""A request builder for each endpoint, keyed by route and an optional ", variant" suffix."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from benchmarks.endpoints.deployment import OTHER_MODEL, SMALL_BATCH_SIZE, Deployment, generate_name
from benchmarks.endpoints.population import SPAN, START

_Request = tuple[tuple[object, ...], dict[str, Any]]


def _build_request(*path_parameters: object, **options: Any) -> _Request:
    return path_parameters, options


def _build_query(**params: object) -> _Request:
    return _build_request(params=params)


def _build_empty_request(deployment: Deployment) -> _Request:
    return _build_request()


def _make_match_builder(**options: object) -> Callable[[Deployment], _Request]:
    return lambda deployment: _build_query(image=deployment.sample_image_id(), **options)


def _build_vectors_request(deployment: Deployment) -> _Request:
    items = [
        {"vector": vector, "external_id": generate_name()}
        for vector in deployment.vectors[:SMALL_BATCH_SIZE]
    ]
    return _build_request(json={"model": deployment.model, "items": items})


def _build_merge_request(create_label: Callable[[], str]) -> _Request:
    return _build_request(json={"sources": [create_label()], "into": create_label()})


def _build_split_request(deployment: Deployment) -> _Request:
    ids = deployment.add_images(SMALL_BATCH_SIZE, identity=(name := generate_name()))
    return _build_request(json={"identity": name, "images": ids[:2], "into": generate_name()})


def _build_rename_request(name: str) -> _Request:
    return _build_request(name, json={"name": generate_name()})


_MIDDLE = START + SPAN / 2
_HOUR = {"since": _MIDDLE.isoformat(), "until": (_MIDDLE + timedelta(hours=1)).isoformat()}

CALLS: dict[str, Callable[[Deployment], _Request]] = {
    "GET /health": _build_empty_request,
    "GET /ready": _build_empty_request,
    "GET /metrics": _build_empty_request,
    "GET /": _build_empty_request,
    "GET /match": _make_match_builder(),
    "GET /match, one camera": _make_match_builder(camera="camera-1"),
    "GET /match, one hour": _make_match_builder(**_HOUR),
    "GET /match, by identity": _make_match_builder(group_by="identity"),
    "GET /match, manifold": _make_match_builder(rerank="manifold"),
    "GET /match, k=1000": _make_match_builder(k=1000),
    "POST /match": lambda s: _build_request(files=s.sample_files()),
    "POST /match/batch, 100 ids": lambda s: _build_request(
        json={"queries": [{"image": s.sample_image_id()} for _ in range(100)]}
    ),
    "POST /verify": lambda s: _build_query(image=[s.sample_image_id()], probe=[s.probe]),
    "GET /calibration": _build_empty_request,
    "POST /embed": lambda s: _build_request(files=s.sample_files()),
    "GET /gallery": _build_empty_request,
    "GET /gallery, two identities": lambda s: _build_query(
        identity=[s.sample_label("identity") for _ in "ab"]
    ),
    "GET /gallery, one track": lambda s: _build_query(track=s.sample_label("track")),
    "GET /gallery, one hour": lambda s: _build_query(**_HOUR),
    "GET /gallery, a camera's hour": lambda s: _build_query(
        camera=s.sample_label("camera"), **_HOUR
    ),
    "GET /gallery, the later half": lambda s: _build_query(since=_HOUR["since"]),
    "GET /gallery/{id}": lambda s: _build_request(s.sample_image_id()),
    "GET /gallery/{id}/image": lambda s: _build_request(s.sample_image_id()),
    "GET /probes": _build_empty_request,
    "GET /probes/{id}": lambda s: _build_request(s.probe),
    "GET /probes/{id}/image": lambda s: _build_request(s.probe),
    "GET /galleries": _build_empty_request,
    "GET /galleries/{name}": lambda s: _build_request("default"),
    "GET /identities": _build_empty_request,
    "GET /identities/{name}": lambda s: _build_request(s.sample_label("identity")),
    "GET /timeline": lambda s: _build_query(identity=s.sample_label("identity")),
    "GET /cameras": _build_empty_request,
    "GET /cameras/{name}": lambda s: _build_request(s.sample_label("camera")),
    "GET /export/labels": _build_empty_request,
    "POST /export/matches": lambda s: _build_request(
        json=s.call("GET", "/match", params={"image": 1})
    ),
    "GET /transitions": _build_empty_request,
    "GET /review": _build_empty_request,
    "POST /train": _build_empty_request,
    "POST /evaluate": _build_empty_request,
    "POST /suggestions": _build_empty_request,
    "POST /models/{name}/activate": lambda s: _build_request(OTHER_MODEL),
    "POST /models/rollback": _build_empty_request,
    "GET /jobs": _build_empty_request,
    "GET /jobs/{id}": lambda s: _build_request(s.job_with_samples),
    "GET /jobs/{id}/logs": lambda s: _build_request(s.job_with_samples),
    "GET /jobs/{id}/samples": lambda s: _build_request(s.job_with_samples),
    "GET /jobs/{id}/samples/{step}": lambda s: _build_request(s.job_with_samples, 1),
    "POST /jobs/{id}/cancel": lambda s: _build_request(s.create_queued_job()),
    "POST /jobs/{id}/resume": lambda s: _build_request(s.create_cancelled_job()),
    "GET /models": _build_empty_request,
    "GET /models/{name}": lambda s: _build_request(s.model),
    "GET /models/{name}/comparison": lambda s: _build_request(OTHER_MODEL),
    "POST /models": lambda s: _build_request(json={"name": generate_name(), "dimension": 8}),
    "POST /gallery": lambda s: _build_request(**s.build_upload()),
    "POST /probes": lambda s: _build_request(**s.build_upload()),
    "POST /vectors": _build_vectors_request,
    "PATCH /gallery/{id}": lambda s: _build_request(
        *s.add_images(), json={"identity": generate_name()}
    ),
    "PATCH /probes/{id}": lambda s: _build_request(s.probe, json={"identity": generate_name()}),
    "POST /galleries": lambda s: _build_request(json={"name": generate_name()}),
    "PATCH /galleries/{name}": lambda s: _build_rename_request(s.create_gallery()),
    "POST /galleries/merge": lambda s: _build_request(
        json={"sources": [s.create_gallery(SMALL_BATCH_SIZE)], "into": "default"}
    ),
    "PATCH /identities/{name}": lambda s: _build_rename_request(s.create_label("identity")),
    "POST /identities/merge": lambda s: _build_merge_request(partial(s.create_label, "identity")),
    "POST /identities/split": _build_split_request,
    "PATCH /cameras/{name}": lambda s: _build_rename_request(s.create_label("camera")),
    "POST /cameras/merge": lambda s: _build_merge_request(partial(s.create_label, "camera")),
    "POST /review/answers": lambda s: _build_request(json=s.create_review_answer()),
    "GET /review/answers": _build_empty_request,
    "DELETE /review/answers/{id}": lambda s: _build_request(
        s.call("POST", "/review/answers", json=s.create_review_answer())["id"]
    ),
    "POST /suggestions/{id}/accept": lambda s: _build_request(
        s.create_suggestion(), json={"identity": generate_name()}
    ),
    "POST /suggestions/{id}/reject": lambda s: _build_request(s.create_suggestion()),
    "GET /suggestions": lambda s: _build_query(cursor=max(s.create_suggestion() - 100, 0)),
    "GET /retention": _build_empty_request,
    "PUT /retention": lambda s: _build_request(json={"days": None}),
    "POST /holds": lambda s: _build_request(json={"image": s.sample_image_id()}),
    "GET /holds": _build_empty_request,
    "DELETE /holds": lambda s: _build_query(image=s.create_hold()),
    "GET /audit": _build_empty_request,
    # Erasures come last, because their cleanup continues in the background.
    "DELETE /models/{name}": lambda s: _build_request(s.create_external_model()),
    "DELETE /gallery/{id}": lambda s: _build_request(*s.add_images()),
    "DELETE /probes/{id}": lambda s: _build_request(*s.add_images(to="/probes")),
    "DELETE /identities/{name}": lambda s: _build_request(s.create_label("identity")),
    "DELETE /cameras/{name}": lambda s: _build_request(s.create_label("camera")),
    "DELETE /galleries/{name}": lambda s: _build_request(s.create_gallery(SMALL_BATCH_SIZE)),
    "POST /erase": lambda s: _build_request(json={"track": [s.create_label("track")]}),
}


def _get_route(name: str) -> str:
    return name.partition(",")[0]


def find_uncovered_routes(document: dict[str, Any]) -> set[str]:
    paths = document["paths"].items()
    documented_routes = {
        f"{method.upper()} {path}" for path, methods in paths for method in methods
    }
    return documented_routes - {*map(_get_route, CALLS)}


def prepare_call(deployment: Deployment, name: str) -> Callable[[], object]:
    method, path = _get_route(name).split()
    path_parameters, options = CALLS[name](deployment)
    return partial(
        deployment.call, method, re.sub(r"\{\w+\}", "{}", path).format(*path_parameters), **options
    )
