"""Names that are stored, or looked up as strings, keep their released values.

The string literals here are stored data. A rename in the source must leave them as they are.
"""

import hashlib
import importlib.util
import json
import re
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import numpy as np
import pytest

from app.database.jobs import Kind
from app.queue.broker import TASK_NAME
from app.registry.model_record import Model
from app.search.snapshots import SnapshotDirectory
from app.services.training.training_plan import LabelledRows, TrainingPlan
from models.extractors.sources import Source
from models.extractors.spec import NetworkSpec
from models.learning.auto.head import AutoHead
from models.learning.mkssl.kernel_head import KernelHead
from worker.checkpoint_files import _FileVersion
from worker.execute import JOB_FUNCTIONS
from worker.training.fit_failures import FitFailureCount
from worker.training.validation import ValidationResult

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("record_class", "expected"),
    [
        (TrainingPlan, "Plan"),
        (Model, "Model"),
        (ValidationResult, "Verdict"),
        (FitFailureCount, "Fits"),
    ],
)
def test_checkpoint_names_are_unchanged(record_class, expected):
    assert record_class.checkpoint_name == expected


@pytest.mark.parametrize(
    ("record_class", "expected_keys"),
    [
        (
            TrainingPlan,
            "extractors parent ancestors training source held_out cross_camera camera_names "
            "marks selected read_at",
        ),
        (LabelledRows, "ids identities cameras tracks different"),
        (Model, "name extractors head dimension cameras parent training created_at"),
        (ValidationResult, "compared_with better reason comparison camera_crossings"),
        (FitFailureCount, "failed losses"),
        (_FileVersion, "key sha256"),
        (NetworkSpec, "kind architecture folder preprocessing"),
        (Source, "location architecture preprocessing"),  # Hashed into a directory's name.
    ],
)
def test_json_keys_of_stored_records_are_unchanged(record_class, expected_keys):
    assert record_class.model_json_schema()["properties"].keys() >= set(expected_keys.split())


def test_training_fingerprint_is_unchanged():
    text = '{"ids":[1,2],"identities":[0,1],"cameras":[0,0],"tracks":[-1,-1],"different":[[0,1]]}'
    expected = hashlib.sha256(text.encode()).hexdigest()
    assert LabelledRows.model_validate(json.loads(text)).compute_fingerprint() == expected


@pytest.mark.parametrize(
    ("head_class", "expected_kind", "expected_tensors"),
    [
        (AutoHead, "auto", "cameras means parts bands projections weights mixing"),
        (KernelHead, "kernel", "means parts landmarks linear rates weights projection viewpoint"),
    ],
)
def test_tensor_names_in_head_files_are_unchanged(head_class, expected_kind, expected_tensors):
    """`load_head` reads a tensor that is missing as an empty tuple, so a rename is not an error."""
    assert head_class.kind == expected_kind
    assert {field.name for field in fields(head_class)} >= set(expected_tensors.split())


def test_erasure_applies_to_an_index_snapshot_in_the_released_format(tmp_path):
    """The stem is GALLERY-KEY-DIMENSION-NUMBER. A record of 4 dimensions has three 64-bit words."""
    (tmp_path / "indexes").mkdir()
    stem = tmp_path / "indexes" / "7-0123456789abcdef-4-0"
    np.array([11, 12], dtype=np.int64).tofile(stem.with_suffix(".ids"))
    np.ones((2, 3), dtype=np.int64).tofile(stem.with_suffix(".vectors"))
    [snapshot] = SnapshotDirectory(tmp_path).list_snapshots()
    assert snapshot.spec.gallery_id == 7
    snapshot.erase_records(np.array([11]))
    assert np.fromfile(stem.with_suffix(".ids"), np.int64).tolist() == [0, 12]
    assert np.fromfile(stem.with_suffix(".vectors"), np.int64).tolist() == [0, 0, 0, 1, 1, 1]


def test_celery_task_name_is_unchanged():
    """Messages that an earlier release left in the broker contain the task name."""
    assert TASK_NAME == "reid.run_job"


def test_health_check_module_of_released_compose_files_exists():
    assert importlib.util.find_spec("worker.health")


def test_each_stored_job_kind_has_a_function():
    assert set(get_args(Kind)) >= {"train", "evaluate", "activate", "suggest"}
    assert JOB_FUNCTIONS.keys() == set(get_args(Kind))


def find_in_source(pattern):
    return {
        match
        for package in ("app", "models", "worker")
        for path in (REPOSITORY_ROOT / package).rglob("*.py")
        for match in re.findall(pattern, path.read_text())
    }


def test_every_import_target_in_a_string_resolves():
    targets = find_in_source(r'"((?:app|models|worker)(?:\.\w+)+:\w+)"')
    assert len(targets) >= 15
    assert [target for target in targets if not resolve_name(target)] == []


def test_every_module_of_a_child_process_exists():
    modules = find_in_source(r'\w\(\s*"(worker(?:\.\w+)+)"')
    assert len(modules) >= 4
    assert [module for module in modules if not importlib.util.find_spec(module)] == []
