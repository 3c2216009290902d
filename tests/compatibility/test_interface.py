"""The released HTTP API and commands are unchanged, apart from descriptions and additions."""

import pytest

from tests.compatibility.interface import (
    HELP_RECORDING,
    OPENAPI_RECORDING,
    find_changes,
    find_required_inputs,
    read_recording,
    summarize_commands,
    summarize_openapi,
)
from tests.support.api_calls import assert_status, sqlite_only

# Defaults that now depend on the device, by design. Types and bounds are still checked.
DEVICE_DEPENDENT_FIELDS = {
    "EvaluateRequest": ["queue"],
    "SuggestRequest": ["queue"],
    "TrainAuto": ["queue"],
    "TrainMkssl": ["queue"],
    "TrainSelfTrain": ["queue", "max_epochs", "batch_size", "clusterings"],
    "TrainSpa": ["queue", "max_epochs", "batch_size"],
    "TrainSupervised": ["queue", "max_epochs", "batch_size"],
}
DEVICE_DEPENDENT_OPTIONS = {
    "reid evaluate": ["--queue"],
    "reid train": ["--queue", "--max-epochs", "--batch-size", "--clusterings"],
    "reid worker": ["--queues"],
}


@pytest.fixture
def openapi_records(service):
    return summarize_openapi(assert_status(service.client.get("/openapi.json")))


@sqlite_only
def test_released_operations_and_schemas_are_unchanged(openapi_records):
    released_records = read_recording(OPENAPI_RECORDING)
    for schema_name, field_names in DEVICE_DEPENDENT_FIELDS.items():
        for field_name in field_names:
            del released_records[f"schemas {schema_name}"]["properties"][field_name]["default"]
            field = openapi_records[f"schemas {schema_name}"]["properties"][field_name]
            field.update(field.get("anyOf", [{}])[0])  # The non-null type of a nullable field.
    for operation in ("GET /match", "POST /match", "POST /match/batch"):  # `rerank` may now repeat.
        parameter = released_records[operation]["parameters"]["query rerank"]
        parameter["schema"] = {"items": {"$ref": parameter["schema"]["$ref"]}}
    score = openapi_records["schemas Pair"]["properties"]["score"]
    score.update(score["anyOf"][0])  # Null only with the new option `compare`.
    assert list(find_changes(released_records, openapi_records)) == []


@sqlite_only
def test_released_operations_have_no_new_required_input(openapi_records):
    released_records = read_recording(OPENAPI_RECORDING)
    released_inputs = find_required_inputs(released_records)
    current_inputs = find_required_inputs(openapi_records)
    new_schemas = {
        name.removeprefix("schemas ") for name in openapi_records.keys() - released_records
    }
    new_inputs = [
        (operation, path, field)
        for operation, inputs in released_inputs.items()
        for path, field in current_inputs[operation] - inputs
        if path.partition("/")[0] not in new_schemas  # These belong to a new optional field.
    ]
    assert new_inputs == []


def test_released_commands_and_options_are_unchanged():
    released_records, current_records = read_recording(HELP_RECORDING), summarize_commands()
    for command, option_names in DEVICE_DEPENDENT_OPTIONS.items():
        for syntax, annotations in released_records[command].items():
            if syntax.split()[0] in option_names:
                annotations[:] = [text for text in annotations if "default" not in text.lower()]
    for command in ("reid benchmark", "reid match"):  # `--rerank` may now repeat.
        released_records[command]["--rerank <list[str]>"] = released_records[command].pop(
            "--rerank <str>"
        )
    # The image files became optional, as --probe-track can replace them.
    released_records["reid match"]["images... <list[Path]>"] = []
    released_records["reid match"]["usage"] = "Usage: reid match [OPTIONS] [images]..."
    assert list(find_changes(released_records, current_records)) == []
    new_required_options = [
        (command, syntax)
        for command, options in released_records.items()
        for syntax in current_records[command].keys() - options
        if any("required" in annotation for annotation in current_records[command][syntax])
    ]
    assert new_required_options == []


@pytest.mark.parametrize(
    ("current_record", "expected"),
    [
        ({"k": {"default": 10, "enum": ["b", "a", "c"]}, "new": 1}, []),
        ({"k": {"default": 5, "enum": ["a", "b"]}}, ["/k/default changed from 10 to 5"]),
        ({"k": {"default": 10, "enum": ["a"]}}, ["/k/enum no longer has 'b'"]),
        ({}, ["/k was removed"]),
    ],
)
def test_find_changes_reports_all_changes_except_additions(current_record, expected):
    assert (
        list(find_changes({"k": {"default": 10, "enum": ["a", "b"]}}, current_record)) == expected
    )
