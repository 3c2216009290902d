"""Runs schemathesis on the OpenAPI document, and reports 5xx responses.

Generated ids and files would get only 404 and 422, so most cases use existing ones instead.
"""

import io
import random
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any
from unittest import SkipTest

import hypothesis
import numpy as np
import requests
import schemathesis
from hypothesis.errors import Unsatisfiable
from schemathesis import APIOperation, Case, GenerationMode

from benchmarks.faults.deployment import DatabaseKind, Deployment, run_deployment_on
from benchmarks.faults.resource_pool import ResourcePool
from benchmarks.support.report import Report
from tests.support.api_calls import post_files
from tests.support.deployment import WorkerProcess
from tests.support.jobs import wait_for_success
from tests.support.synthetic_cameras import draw_camera_jpeg

# No worker runs, since a generated time budget may be days. The model hub is offline.
VARIABLES = {"REID_MODEL": "lomo", "REID_LOCAL_WORKER": False, "HF_HUB_OFFLINE": 1}

_REFRESH_INTERVAL = 10

_Operation = APIOperation[Any, Any, Any, Any]


class Fuzzer:
    """Attributes:
    statuses: the response count per operation and status code.
    failures: the requests that returned a 5xx status.
    """

    def __init__(self, deployment: Deployment, seed: int) -> None:
        self._url, self._seed, self._rng = (
            str(deployment.client.base_url),
            seed,
            random.Random(seed),
        )
        self._document = deployment.client.get("/openapi.json").json()
        self._schema = schemathesis.openapi.from_dict(self._document)
        self._resources = ResourcePool(deployment.client, self._rng)
        self.statuses: dict[str, Counter[int]] = defaultdict(Counter)
        self.failures: list[str] = []

    def _substitute_values(
        self, route: str, generated_value: Any, required_names: set[str], keep_probability: float
    ) -> Any:
        """Substitute real values. Drop some optional fields, as an invalid one masks the others."""
        if isinstance(generated_value, list):
            return [
                self._substitute_values(route, item, required_names, keep_probability)
                for item in generated_value
            ]
        if not isinstance(generated_value, dict):
            return generated_value
        return {
            name: self._resources.substitute_value(
                route, name, self._substitute_values(route, value, required_names, keep_probability)
            )
            for name, value in generated_value.items()
            if name in required_names or self._rng.random() < keep_probability
        }

    def _use_real_resources(self, case: Case[Any]) -> None:
        route, resources, keep_probability = (
            case.operation.path,
            self._resources,
            self._rng.choice([0, 0.3, 1]),
        )
        required_names = _find_required_names(self._document, case.operation)
        case.path_parameters = self._substitute_values(
            route, case.path_parameters, required_names, 1
        )
        case.query = self._substitute_values(
            route, case.query or {}, required_names, keep_probability
        )
        # These operations have requirements that OpenAPI cannot express.
        if case.operation.label == "GET /match":
            case.query = case.query | {"image": resources.substitute_value(route, "image", 0)}
        if case.operation.label == "DELETE /holds":
            case.query = case.query | {"image": resources.create_hold()}
        if not isinstance(case.body, dict):
            return
        case.body = self._substitute_values(route, case.body, required_names, keep_probability)
        if "name" in case.body and self._rng.random() < 0.5:  # A create or rename request.
            case.body["name"] = f"new-{self._rng.getrandbits(32)}"
        if route == "/identities/split":
            image = resources.sample_labelled_image()
            case.body |= {"identity": image["identity"], "images": [image["id"]]}
        if route == "/vectors" and case.media_type == "multipart/form-data":
            np.save(file := io.BytesIO(), [resources.sample_vector()])
            case.body["files"] = file.getvalue()
        elif case.media_type == "multipart/form-data":
            case.body["files"] = resources.sample_files()

    def _send_case(self, case: Case[Any], session: requests.Session) -> None:
        if self._rng.random() < 0.8:
            self._use_real_resources(case)
        statuses = self.statuses[case.operation.label]
        response = case.call(self._url, session=session, timeout=120, allow_redirects=False)
        statuses[response.status_code] += 1
        if response.status_code >= 500:
            request = response.request
            self.failures.append(f"{request.method} {request.url} {str(request.body)[:500]}")
        if case.method != "GET" and statuses.total() % _REFRESH_INTERVAL == 0:
            self._resources.refresh_resources()

    def _generate_cases(
        self, operation: _Operation, mode: GenerationMode, case_count: int
    ) -> list[Case[Any]]:
        """Generate all cases before sending any, so that they depend only on the seed."""
        cases: list[Case[Any]] = []
        settings = hypothesis.settings(
            max_examples=case_count,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )

        @hypothesis.seed(self._seed)
        @settings
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def collect_case(case: Case[Any]) -> None:
            cases.append(case)

        with suppress(Unsatisfiable, SkipTest):  # Some operations have no invalid input.
            collect_case()
        return cases

    def fuzz_operations(self, example_counts: dict[GenerationMode, int]) -> None:
        """Send `examples[mode]` cases per generation mode to each operation."""
        with requests.Session() as session:
            session.trust_env = False
            results: Any = self._schema.get_all_operations()  # `ok()` raises for a schema error.
            operations = [result.ok() for result in results]
            for operation in sorted(operations, key=_is_destructive):
                for mode, case_count in example_counts.items():
                    for case in self._generate_cases(operation, mode, case_count):
                        self._send_case(case, session)
                if operation.method.upper() != "GET":
                    self._resources.refresh_resources()

    @property
    def unsuccessful_operations(self) -> list[str]:
        return [label for label, counts in self.statuses.items() if min(counts) >= 300]


def _is_destructive(operation: _Operation) -> bool:
    """Return whether `operation` must run last, because its effect cannot be undone.

    Suggestions and the trained model cannot be restored, and vector-only images prevent training
    and activation.
    """
    is_bulk = operation.path.startswith(("/galleries", "/erase", "/retention", "/vectors"))
    return operation.method.upper() == "DELETE" or (is_bulk and operation.method.upper() != "GET")


def _find_required_names(document: dict[str, Any], operation: _Operation) -> set[str]:
    """Return the options and fields that `operation` requires, at any depth."""
    names, pending_nodes = set[str](), [document["paths"][operation.path][operation.method]]
    visited_schemas = set[str]()
    while pending_nodes:
        if isinstance(node := pending_nodes.pop(), list):
            pending_nodes += node
        elif isinstance(node, dict):
            required_value, schema = node.get("required"), str(node.get("$ref")).rpartition("/")[2]
            names.update(required_value if isinstance(required_value, list) else [])
            if required_value is True and "name" in node:
                names.add(node["name"])
            if "$ref" in node and schema not in visited_schemas:
                visited_schemas.add(schema)
                pending_nodes.append(document["components"]["schemas"].get(schema))
            pending_nodes += [child for key, child in node.items() if key != "responses"]
    return names


def _run_setup_jobs(deployment: Deployment) -> None:
    """Create a trained model, a previous model and suggestions."""
    ResourcePool(deployment.client, random.Random(0))
    post_files(
        deployment.client,
        "/gallery",
        *(draw_camera_jpeg(person, view, 1) for person in range(20) for view in range(3)),
    )
    with WorkerProcess(deployment.variables | {"REID_LOG_LEVEL": "error"}):
        wait_for_success(
            deployment.client, deployment.client.post("/train", json={"activate": "always"})
        )
        wait_for_success(deployment.client, deployment.client.post("/suggestions", json={}))


def main(database: DatabaseKind = DatabaseKind.sqlite, examples: int = 50, seed: int = 0) -> None:
    """Send EXAMPLES schema-valid cases, and half as many invalid ones, to each operation."""
    report = Report()
    with run_deployment_on(database, **VARIABLES) as deployment:
        _run_setup_jobs(deployment)
        fuzzer = Fuzzer(deployment, seed)
        fuzzer.fuzz_operations(
            {GenerationMode.POSITIVE: examples, GenerationMode.NEGATIVE: examples // 2}
        )
        causes = [
            line for line in deployment.log.read_text().splitlines() if '"level": "error"' in line
        ]

    report.add("operations", len(fuzzer.statuses))
    for status, case_count in sorted(sum(fuzzer.statuses.values(), Counter[int]()).items()):
        report.add(f"responses with {status}", case_count)
    report.add("operations that never returned 2xx", len(fuzzer.unsuccessful_operations))
    print("   ", ", ".join(fuzzer.unsuccessful_operations))
    report.add("responses with 5xx", len(fuzzer.failures), max_value=0)
    for line in (*fuzzer.failures[:20], *causes[:20]):
        print(f"    {line}")
    report.finish()
