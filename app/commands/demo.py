"""`reid demo`"""

import io
import threading
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from rich.console import Console
from rich.table import Table

from app.commands.serve import Port
from app.schemas.values import is_loopback
from app.settings import Settings
from models.figures import draw_figure
from models.scenes import Walk, draw_footage
lazy from app.api.server import bind_socket, create_server, get_listener_url
lazy from app.queue.local_worker import run_local_worker
lazy from app.registry.detectors import DEMO_DETECTOR
lazy from app.services.context import open_context
lazy from app.services.startup import prepare_service
lazy from app.video.encoding import write_video
lazy from reid_client import Client, Fields, File

_IDENTITY_COUNT, _UNLABELLED_COUNT, _PROBE_COUNT, _SHOTS_PER_CAMERA = 50, 10, 3, 2
_CAMERAS = ("entrance", "lobby", "car-park", "lift")
_FOOTAGE_GALLERY = "footage"
_WALKER_COUNT, _VIDEO_COUNT, _FRAME_RATE = 6, 3, 12


def _draw_file(person: int, camera: int, shot: int, start: datetime) -> File:
    Image.fromarray(draw_figure(person, camera, shot)).save(
        data := io.BytesIO(), "JPEG", quality=92
    )
    is_labelled = person < _IDENTITY_COUNT - _UNLABELLED_COUNT
    visit_index = (person + camera) % len(_CAMERAS)  # The camera order varies by person.
    delay = timedelta(minutes=person + (12 + person % 5) * visit_index, seconds=5 * shot)
    fields = Fields(
        identity=f"figure-{person + 1:02}" if is_labelled else None,
        camera=_CAMERAS[camera],
        captured_at=start + delay,
    )
    return File(f"{person}-{camera}-{shot}.jpg", data.getvalue(), fields)


def _record_footage(directory: Path, camera: int) -> Path:
    """Write a video in which synthetic people pass `camera`, in a per-camera order."""
    people = [(2 * camera + index * (1 + camera % 2 * 4)) % _WALKER_COUNT for index in range(5)]
    walks = [Walk(person, 1.5 * index, index % 2) for index, person in enumerate(people)]
    path = directory / f"{_CAMERAS[camera]}.mp4"
    return write_video(path, draw_footage(walks, _FRAME_RATE), _FRAME_RATE)


def _import_footage(url: str, directory: Path) -> None:
    """Upload synthetic videos to a separate gallery, and print its people."""
    console = Console(highlight=False)
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=10)
    with Client(url, gallery=_FOOTAGE_GALLERY) as client:
        client.create_gallery()
        console.print(f"Tracking {_WALKER_COUNT} figures in {_VIDEO_COUNT} videos, in {directory}.")
        job_ids = [
            client.upload_video(
                _record_footage(directory, camera), captured_at=start + timedelta(minutes=camera)
            )
            for camera in range(_VIDEO_COUNT)
        ]
        for result in map(client.wait, job_ids):
            console.print("{video}: {track_count} tracks, {image_count} crops".format(**result))
        client.wait(result["link_job"])
        table = Table("person", "cameras", "seconds in view", title="People in the footage")
        for person in client.request("GET", "/people").json()["items"]:
            cameras = ", ".join(person["cameras"])
            table.add_row(str(person["id"]), cameras, f"{person['dwell_seconds']:.0f}")
        console.print(table)
    console.print(f"See them:  {url}/#/people?gallery={_FOOTAGE_GALLERY}", soft_wrap=True)


def _run_demo_requests(url: str) -> None:
    """Upload synthetic images through the HTTP API at `url`, and print sample searches."""
    console = Console(highlight=False)
    cameras = range(len(_CAMERAS))
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=2)
    with Client(url) as client:
        samples = product(cameras, range(_SHOTS_PER_CAMERA), range(_IDENTITY_COUNT))
        stored_images = client.add(
            *(_draw_file(person, camera, shot, start) for camera, shot, person in samples)
        ).items
        console.print(f"Loaded {len(stored_images)} drawings of {_IDENTITY_COUNT} figures.")
        files = (_draw_file(person, 0, _SHOTS_PER_CAMERA, start) for person in range(_PROBE_COUNT))
        probes = client.add(*files, to="probes").items
        for probe in probes:
            result = client.match_batch([{"probe": probe.id}], k=8, exclude_camera=probe.camera)
            title = f"Probe {probe.id}: {probe.identity} at the {probe.camera}"
            table = Table("rank", "id", "identity", "camera", "score", title=title)
            for match in result.items[0].matches:
                cells = map(str, (match.rank, match.id, match.identity, match.camera))
                style = "green" if match.identity == probe.identity else "dim"
                table.add_row(*cells, f"{match.score:.3f}", style=style)
            console.print(table)
        for job in ("/suggestions", "/evaluate"):  # Populates every view of the console.
            client.request("POST", job)
    console.print(f"Try:  curl '{url}/match?probe={probes[0].id}&k=3'", soft_wrap=True)
    console.print(f"Open the console:  {url}/#/search?probe={probes[0].id}", soft_wrap=True)
    console.print(f"Serving at {url}, with API documentation at {url}/docs", soft_wrap=True)
    console.print("Ctrl-C stops the demo and discards its data.")


def run_demo(port: Port = None) -> None:
    """Run the service and its web console on drawn footage and images, in a temporary directory."""
    with TemporaryDirectory(prefix="reid-demo-") as directory:
        settings = Settings(
            data_dir=Path(directory),
            database_url=None,
            broker_url=None,
            storage_url=None,
            detector=DEMO_DETECTOR,
            job_niceness=0,
        )
        host = settings.host if is_loopback(settings.host) else "127.0.0.1"  # It has no keys.
        listener = bind_socket(host, settings.port if port is None else port)
        with listener, open_context(settings) as context:
            prepare_service(context)
            server = create_server(context)
            listener.listen()
            server_thread = threading.Thread(target=server.run, args=([listener],))
            server_thread.start()
            try:
                with run_local_worker(settings):
                    _import_footage(url := get_listener_url(listener), Path(directory))
                    _run_demo_requests(url)
                    threading.Event().wait()
            finally:
                server.should_exit = True
                server_thread.join()
