"""Three synthetic cameras that differ enough to lower `gog`'s accuracy, so training can help."""

import functools
from types import SimpleNamespace

import numpy as np
from PIL import Image

from models.figures import HEIGHT, WIDTH, draw_figure
from tests.support.api_calls import encode_test_image, upload_images
from tests.support.jobs import wait_for_success

CAMERAS = ("door", "hall", "yard")


@functools.cache
def draw_camera_jpeg(person, camera, shot=0):
    """Return a JPEG of `person` with the tint and low-frequency noise of `camera`."""
    rng = np.random.default_rng(camera)
    noise = Image.fromarray(rng.integers(0, 256, (16, 8, 3), dtype=np.uint8)).resize(
        (WIDTH, HEIGHT)
    )
    tint = np.roll([1.2, 0.9, 0.6], camera)
    pixels = 0.55 * draw_figure(person, camera, shot) * tint + 0.45 * np.asarray(noise)
    return encode_test_image(
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), "JPEG", quality=92
    )


def populate_gallery(client, person_ids, *, labelled=True, cameras=CAMERAS, shot=0):
    """Upload one image per person and camera. Return (person, camera index) by image id."""
    samples = [(person, camera) for person in person_ids for camera in range(len(cameras))]
    fields = {"camera": [cameras[camera] for _, camera in samples]}
    if labelled:
        fields["identity"] = [f"person-{person}" for person, _ in samples]
    image_ids = upload_images(
        client, *(draw_camera_jpeg(*sample, shot) for sample in samples), **fields
    )
    return dict(zip(image_ids, samples, strict=True))


def train_on_fifty_identities(service):
    with service.create_gallery() as client:
        samples = populate_gallery(client, range(50))
        job = wait_for_success(client, client.post("/train"))
    result = job["result"]
    return SimpleNamespace(
        gallery=job["gallery"], samples=samples, job=job, result=result, model=result["model"]
    )
