"""No request makes the service open a path or a URL, even with an admin key."""

import select
import socket
from urllib.parse import quote

from app.queue.job_requests import TRAIN_REQUESTS
from tests.app.commands.conftest import tiny_model  # noqa: F401
from tests.support.api_calls import (
    draw_person_jpeg,
    list_all_items,
    post_files,
    sqlite_only,
    upload_images,
)

pytestmark = sqlite_only


def send_location_requests(api, location):
    """Yield the response to `location` in each request field that can name a file or a model."""
    segment = quote(location, safe="")
    for path in ("/gallery", "/probes", "/match", "/embed"):
        for field in ("files", "url", "path"):
            yield api.post(path, files={field: (None, location)})
        yield post_files(api, path, (location, location.encode()))
        yield post_files(api, path, (location, b""))
    for option in ("probe", "image", "rerank"):
        yield api.get("/match", params={option: location})
    yield api.post("/galleries", json={"name": "never", "model": location})
    yield api.post("/evaluate", json={"model": location})
    for method, request in TRAIN_REQUESTS.items():
        required_fields = {"source": "secret"} if "source" in request.model_fields else {}
        for name in request.model_fields.keys() - {"exclude_camera", "method"}:
            for value in (location, [location]):
                yield api.post("/train", json={"method": method, **required_fields, name: value})
    yield api.get(f"/models/{segment}")
    yield api.post(f"/models/{segment}/activate")
    yield api.get(f"/static-offline-docs/{segment}")
    yield api.get(f"/static-offline-docs/{'..%2F' * 20}{segment}")


def test_paths_and_urls_are_never_opened(deployment, tmp_path, tiny_model):  # noqa: F811
    (image_path := tmp_path / "person.jpg").write_bytes(draw_person_jpeg())
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        deployment.service.connect("own") as api,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/tiny.onnx"
        initial_items = [
            list_all_items(api, path) for path in ("/gallery", "/probes", "/models", "/jobs")
        ]
        for location in (str(image_path), image_path.as_uri(), str(tiny_model[0]), url):
            for response in send_location_requests(api, location):
                assert response.status_code in (404, 422), response.request.content
        assert [
            list_all_items(api, path) for path in ("/gallery", "/probes", "/models", "/jobs")
        ] == initial_items

        [image_id] = upload_images(
            api,
            (url, draw_person_jpeg(7)),
            camera=url,
            external_id=url,
            metadata=f'{{"a": "{url}"}}',
        )
        assert api.get(f"/gallery/{image_id}").json()["external_id"] == url
        assert select.select([listener], [], [], 0)[0] == []
