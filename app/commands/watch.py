"""`reid watch`"""

import re
import signal
import threading
from typing import Annotated

import typer

from app.commands.remote import InGallery, Key, Url, create_client
from app.errors import InvalidError
from app.escaping import escape_control_characters
from app.schemas.values import DEFAULT_GALLERY
from app.settings import Settings
from models.tracking import DEFAULT_FRAME_RATE
lazy from app.importing.outbox import Outbox
lazy from app.importing.watching import Watcher
lazy from app.queue.job_requests import VideoOptions
lazy from app.registry.detectors import get_detector
lazy from reid_client import Client, ServiceError

_STREAM_URL = re.compile(r"(rtsps?|rtmps?|https?|srt|udp|tcp)://")
_CLOSE_TIMEOUT_SECONDS = 10


def _log_message(message: str) -> None:
    typer.echo(escape_control_characters(message), err=True)


def _check_access(client: Client) -> None:
    """Raise for a wrong key or gallery. An outage is not an error, since crops are buffered."""
    try:
        client.request("GET", "/cameras", {"limit": 1})
    except ServiceError as error:
        if error.status in (401, 403, 404):
            raise


def watch_stream(
    stream: Annotated[
        str,
        typer.Argument(
            envvar="REID_STREAM_URL",
            metavar="URL",
            help="An RTSP, RTMP, HTTP, SRT, UDP or TCP stream. Other users can see an argument.",
        ),
    ],
    camera: Annotated[str, typer.Option(help="The camera's name.")],
    frame_rate: Annotated[
        float, typer.Option(help="The frames to examine per second.")
    ] = DEFAULT_FRAME_RATE,
    gallery: InGallery = DEFAULT_GALLERY,
    url: Url = None,
    key: Key = None,
) -> None:
    """Track the people in a live stream, and send their crops to a service until Ctrl-C."""
    if not _STREAM_URL.match(stream):
        raise InvalidError(
            "specify a stream's URL, such as rtsp://HOST/PATH; `reid import` reads files"
        )
    VideoOptions(camera=camera, frame_rate=frame_rate)
    with create_client(url, key, gallery) as client:
        _check_access(client)
        detector, outbox = get_detector(Settings()), Outbox(client, _log_message)
        stop_event = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        Watcher(
            stream, camera, frame_rate, detector, outbox, _log_message, stop_event
        ).watch_stream()
        outbox.close(_CLOSE_TIMEOUT_SECONDS)
    typer.echo(f"Sent {outbox.sent_count} of {outbox.queued_count} crops.")
    raise typer.Exit(outbox.sent_count < outbox.queued_count)
