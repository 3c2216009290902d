"""Scheduling and failure isolation in the embedder, tested by order of events."""

import threading
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from PIL import Image

from app.images import crop
from app.registry.embedder import Embedder
from models.cpu_count import CPU_COUNT
from tests.support.api_calls import draw_person_jpeg, encode_test_image

TIMEOUT_SECONDS = 60


class MeanExtractor:
    def prepare(self, image):
        return np.asarray(image.resize((2, 2)), np.float32)

    def embed(self, batch):
        return batch.mean(axis=(1, 2))

    def embed_unless_black(self, batch):
        if not batch.any(axis=(1, 2, 3)).all():
            raise RuntimeError("black image")
        return self.embed(batch)


EXTRACTOR = MeanExtractor()
METHOD = EXTRACTOR, EXTRACTOR.embed
FAILING_METHOD = EXTRACTOR, EXTRACTOR.embed_unless_black


def decode_file(data):
    return crop.read_crop(data).pixels, None


def create_grey_image(level):
    return Image.new("RGB", (4, 4), (level,) * 3), None


@pytest.fixture
def embedder():
    with closing(Embedder()) as embedder:
        yield embedder


def test_extractor_exception_fails_only_the_task_that_causes_it(monkeypatch):
    monkeypatch.setattr("app.registry.embedder.CPU_COUNT", 1)
    start_semaphore, release_event = threading.Semaphore(0), threading.Event()

    def block_worker():
        start_semaphore.release()
        release_event.wait(TIMEOUT_SECONDS)

    with closing(Embedder()) as embedder:
        for _ in range(2):
            embedder.submit_without_embedding([block_worker], urgent=False)
            assert start_semaphore.acquire(timeout=TIMEOUT_SECONDS)
        tasks = (0, FAILING_METHOD), (5, FAILING_METHOD), (0, METHOD), (7, METHOD)
        failing_future, *futures = (
            embedder.submit([partial(create_grey_image, level)], [method], urgent=False)[0]
            for level, method in tasks
        )
        release_event.set()
        assert str(failing_future.exception(TIMEOUT_SECONDS)) == "black image"
        for future, (level, method) in zip(futures, tasks[1:], strict=True):
            assert future.result(TIMEOUT_SECONDS).outputs[method].tolist() == [level] * 3


@pytest.mark.parametrize("size", [(1500, 1000), (2500, 2000)])
def test_searches_finish_while_large_uploads_are_decoding(embedder, monkeypatch, size):
    upload_data, large_probe = (
        encode_test_image(Image.new("L", size, level), "JPEG") for level in (0, 255)
    )
    start_semaphore, release_event, decode_crop = (
        threading.Semaphore(0),
        threading.Event(),
        crop._decode_crop,
    )

    def decode_after_release(image, data, *arguments):
        if data is upload_data:
            start_semaphore.release()
            release_event.wait()
        return decode_crop(image, data, *arguments)

    monkeypatch.setattr(crop, "_decode_crop", decode_after_release)
    try:
        decode_tasks = [partial(decode_file, upload_data)] * (2 * CPU_COUNT + 2)
        upload_futures = embedder.submit(decode_tasks, [METHOD], urgent=False)
        for _ in range(min(CPU_COUNT, 2)):
            assert start_semaphore.acquire(timeout=TIMEOUT_SECONDS)
        for data, urgent in (
            (draw_person_jpeg(), True),
            (large_probe, True),
            (draw_person_jpeg(), False),
        ):
            [future] = embedder.submit([partial(decode_file, data)], [METHOD], urgent=urgent)
            future.result(TIMEOUT_SECONDS)
        assert not any(future.done() for future in upload_futures)
    finally:
        release_event.set()
    assert all(future.result().outputs[METHOD].tolist() == [0] * 3 for future in upload_futures)


def test_close_resolves_every_future(embedder):
    decode_tasks = [
        partial(decode_file, encode_test_image(Image.new("L", (1500, 1000)), "JPEG"))
    ] * 40
    futures = embedder.submit(decode_tasks, [METHOD], urgent=False)
    embedder.close()
    for future in futures:
        assert isinstance(future.exception(0), CancelledError | None)
