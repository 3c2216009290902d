"""Tests the typed client's verification, review and erasure methods."""

import asyncio
from datetime import UTC, datetime

import numpy as np
import pytest

from reid_client import AsyncClient, Client, File, ServiceError
from tests.support.api_calls import draw_person_image, draw_person_jpeg, sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def client(api):
    with Client(str(api.base_url), gallery=api.params["gallery"]) as client:
        yield client


def add_images(client, identity_count, shot_count):
    files = (
        File("crop", draw_person_jpeg(person, 0, shot), {"camera": f"camera-{shot}"})
        for person in range(identity_count)
        for shot in range(shot_count)
    )
    return [item.id for item in client.add(*files).items]


def test_pairs_are_verified_and_answered(client):
    first_image_id, second_image_id, *_ = add_images(client, 3, 2)
    file = File("crop", draw_person_jpeg())
    assert client.verify(file, images=[first_image_id]).score == pytest.approx(1, abs=1e-3)
    assert (
        client.verify(
            images=[first_image_id, second_image_id], false_match_rate=0.1
        ).false_match_rate
        == 0.1
    )
    assert client.match(file, false_match_rate=0.2).false_match_rate == 0.2
    [pair] = client.review(1)
    answer = client.answer(pair.first.id, pair.second.id, "same")
    assert list(client.answers()) == [answer]
    client.withdraw(answer.id)
    assert list(client.answers()) == []


def test_suggestions_are_accepted_and_rejected(client):
    add_images(client, 10, 4)
    client.wait(client.suggest())
    accepted_suggestion, rejected_suggestion, *pending_suggestions = client.suggestions()
    assert (
        client.accept(accepted_suggestion.id, "ann", without=accepted_suggestion.images[:1]).images
        == len(accepted_suggestion.images) - 1
    )
    client.reject(rejected_suggestion.id)
    assert [item.id for item in client.suggestions()] == [item.id for item in pending_suggestions]


def test_erase_all_validates_and_applies_every_selector_field(client):
    image_ids = add_images(client, 1, 2)
    for invalid_selector in ({"identity": None}, {"until": None}):
        with pytest.raises(ServiceError, match=next(iter(invalid_selector))):
            client.erase_all(camera="camera-0", **invalid_selector)
    assert client.erase_all(until=datetime.now(UTC)).count == 0
    assert client.erase_all(camera=["camera-0", "camera-1"], dry_run=True).count == 2
    assert client.erase_all(camera="camera-0").count == 1
    assert [item.id for item in client.images()] == image_ids[1:]


def test_paths_bytes_images_and_frames_are_encoded_as_the_same_crop(client, tmp_path):
    image = draw_person_image()
    image.save(path := tmp_path / "a.png")
    frame = np.pad(np.asarray(image), ((7, 9), (30, 5), (0, 0)))[..., ::-1]
    box = np.array([30, 7, *image.size])
    labels = {"track": np.int64(4), "metadata": {"confidence": np.float32(0.5)}}
    file = File.from_array(frame, channels="bgr", box=box, **labels)
    [record] = client.add(file).items
    assert (record.track, record.metadata) == ("4", {"box": box.tolist(), "confidence": 0.5})
    sources = (
        path,
        str(path),
        path.read_bytes(),
        image,
        File.from_array(frame, channels="bgr", box=box),
    )
    for result in client.match_each(*sources).items:
        assert result.matches[0].score == pytest.approx(1, abs=1e-3)
    with pytest.raises(TypeError, match="from_array"):
        client.match(frame)
    assert client.add().items == []


def test_the_asynchronous_client_yields_the_same_results(api, client):
    async def run_requests():
        async with AsyncClient(str(api.base_url), gallery=client.gallery) as async_client:
            await asyncio.gather(
                *(async_client.add(draw_person_jpeg(person_index)) for person_index in range(3))
            )
            records = [record async for record in async_client.images()]
            assert (len(records), records) == (3, list(client.images()))
            assert await async_client.crop(records[0].id) == client.crop(records[0].id)
            with pytest.raises(ServiceError) as error:
                await async_client.crop(10**9)
            assert error.value.status == 404

    asyncio.run(run_requests())
