"""Tests sharing networks and heads between machines through the storage."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import ConflictError, InvalidError
from app.registry.model_record import Model, Training
from app.registry.registry import insert_model
from app.registry.storage import Storage, StorageError
from app.services import startup
from app.services.models.model_transfer import export_model, import_model, remove_model
from models.errors import ModelError
from models.extractors.sources import Source
from models.extractors.spec import NETWORK_FILE, WEIGHTS_FILE
from models.learning.examples import Descriptor
from models.methods import METHODS
from tests.support.api_calls import sqlite_only
from tests.support.jobs import wait_until
from tests.support.tiny_network import write_network


def register_test_model(context, name, spec, **fields):
    now = datetime.now(UTC)
    counts = {"images": 1, "labelled_identities": 0}
    training = Training(
        method="test", settings={}, fingerprint="", read_at=now, job=None, report={}, **counts
    )
    fields = {"dimension": 96, "training": training} | fields
    model = Model(name=name, extractors=[spec], created_at=now, **fields)
    with context.database.write() as connection:
        insert_model(connection, model)
    return model


def register_network_and_head(context):
    """Register `tuned`, a trained network, and `headed`, which adds a head to it."""
    spec = context.registry.store_network(write_network)
    parts, method = context.registry.open_extractor(spec).parts, METHODS["auto"]
    values = np.random.default_rng(0).random((12, sum(parts)), dtype=np.float32)
    estimator = method.create_estimator(method.settings()).fit(
        [Descriptor(values, parts)], identities=np.arange(12) // 2, cameras=np.arange(12) % 2
    )
    head = context.registry.store_head(estimator.head_)
    head_fields = {"head": head, "dimension": estimator.transform([values]).shape[1]}
    register_test_model(context, "tuned", spec)
    return register_test_model(context, "headed", spec, parent="tuned", **head_fields)


def embed_test_batch(context, name):
    pipeline = context.registry.build_pipeline(context.registry.reload_model(name))
    blocks = [
        run_extractor(extractor.generate_test_batch(range(2)))
        for extractor, run_extractor in pipeline.methods
    ]
    return pipeline.head.apply(blocks, np.array([-1, -1])) if pipeline.head else blocks[0]


@sqlite_only
def test_a_trained_network_is_fetched_imported_and_deleted_with_its_last_model(machines, tmp_path):
    worker, gateway, cli_context = map(machines.open_machine, ["worker", "gateway", "laptop"])
    [spec] = register_network_and_head(worker).extractors
    expected = embed_test_batch(worker, "headed")
    assert np.array_equal(embed_test_batch(gateway, "headed"), expected)

    export_model(cli_context, name="tuned", path=tmp_path / "tuned.reid")
    [imported_spec] = import_model(
        cli_context, path=tmp_path / "tuned.reid", name="copy"
    ).extractors
    assert np.array_equal(embed_test_batch(gateway, "copy"), embed_test_batch(worker, "tuned"))
    assert (
        gateway.registry.fetch_network(imported_spec) / WEIGHTS_FILE
    ).read_bytes() == b"AveragePool"
    with pytest.raises(ConflictError, match="another model is named"):
        gateway.registry.add_model(Source(location="gog"), name="tuned")

    for name in ("copy", "tuned"):
        remove_model(gateway, name=name)
    assert np.array_equal(embed_test_batch(machines.open_machine("late"), "headed"), expected)
    with machines.simulate_outage(), pytest.raises(StorageError):
        remove_model(gateway, name="headed")
    remove_model(gateway, name="headed")
    assert not machines.list_stored_files()
    assert not (gateway.settings.model_store / spec.folder).exists()


@sqlite_only
def test_local_models_serve_during_an_outage_and_are_published_afterwards(machines, monkeypatch):
    monkeypatch.setattr(startup, "_RETRY_SECONDS", 0.05)
    local_only_context = machines.open_machine("old", storage=False)
    register_network_and_head(local_only_context)
    startup.ensure_default_gallery(local_only_context, model="headed")
    assert not machines.list_stored_files()
    with pytest.raises(ModelError, match="not in the storage"):
        embed_test_batch(machines.open_machine("early"), "headed")

    storage_context = machines.open_machine("old")
    with machines.simulate_outage():
        startup.prepare_service(storage_context)
        expected = embed_test_batch(storage_context, "headed")
    wait_until(lambda: sum(path.suffix != ".part" for path in machines.list_stored_files()) == 5)
    assert np.array_equal(embed_test_batch(machines.open_machine("new"), "headed"), expected)


@sqlite_only
def test_a_storage_outage_raises_instead_of_selecting_a_fallback_model(machines, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with machines.simulate_outage(), pytest.raises(StorageError):
        startup.ensure_default_gallery(machines.open_machine("gateway"), model=None)


def test_concurrent_publishers_of_one_name_converge_on_the_same_files(machines):
    contexts, directories = [machines.open_machine(f"machine-{index}") for index in range(4)], []
    for index, context in enumerate(contexts):
        directories.append(context.settings.model_store / "same")
        directories[-1].mkdir(parents=True)
        spec = write_network(directories[-1])
        (directories[-1] / WEIGHTS_FILE).write_text(str(index))
        (directories[-1] / "network-bfloat16-0.bin").write_text("for this machine")
    barrier = threading.Barrier(len(contexts))

    def publish_model(context):
        barrier.wait()
        context.registry.store.publish_network(spec)

    with ThreadPoolExecutor(len(contexts)) as pool:
        list(pool.map(publish_model, contexts))
    directories.append(machines.open_machine("late").registry.fetch_network(spec))
    assert len({(directory / WEIGHTS_FILE).read_text() for directory in directories}) == 1
    assert len(machines.list_stored_files()) == 3


@sqlite_only
def test_corrupt_and_partial_files_are_never_copied_to_a_data_directory(machines):
    model, gateway = (
        register_network_and_head(machines.open_machine("worker")),
        machines.open_machine("gateway"),
    )
    [manifest] = [path for path in machines.list_stored_files() if path.suffix == ".json"]
    for path in set(machines.list_stored_files()) - {manifest}:
        path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"heads/.* is damaged"):
        embed_test_batch(gateway, "headed")
    with pytest.raises(ModelError, match=r"networks/.* is damaged"):
        embed_test_batch(gateway, "tuned")
    manifest.unlink()
    with pytest.raises(ModelError, match="not in the storage"):
        gateway.registry.fetch_network(model.extractors[0])
    assert not list(gateway.settings.model_store.iterdir())


@sqlite_only
def test_a_network_that_does_not_open_is_not_stored(machines):
    def write_invalid_network(directory):
        spec = write_network(directory)
        (directory / NETWORK_FILE).write_text("no graph")
        return spec

    worker = machines.open_machine("worker")
    with pytest.raises(ModelError, match="cannot run"):
        worker.registry.store_network(write_invalid_network)
    assert not machines.list_stored_files()
    assert not list(worker.settings.model_store.rglob(NETWORK_FILE))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s4://a", "s4"),
        *((url, "must be a URL") for url in ("models", "s3://", "s3:///a", "file://a")),
    ],
)
def test_an_invalid_storage_url_is_rejected(url, message):
    with pytest.raises(InvalidError, match=f"REID_STORAGE_URL.*{message}"):
        Storage(url)


@given(secret=st.from_regex(r"S[A-Z0-9+=]{7,20}", fullmatch=True))
def test_errors_contain_no_credentials(tmp_path, monkeypatch, secret):
    """A path containing the secret simulates a backend that echoes its credentials."""
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret_key := secret.lower())
    (tmp_path / "file").touch()
    storage = Storage(f"file://{tmp_path}/file/a?token={secret}")
    with pytest.raises(StorageError, match="Not a directory") as exception_info:
        storage.has_key(secret_key)
    assert secret.lower() not in str(exception_info.value).lower()
    assert exception_info.value.__suppress_context__
    assert Storage(f"ftp://ada:{secret}@127.0.0.1/reid").name == "ftp://127.0.0.1/reid"
