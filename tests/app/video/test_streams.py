"""Reading a live stream from an RTSP server on loopback."""

import threading
import time

from app.video.streams import LiveStream
from tests.support.jobs import wait_until
from tests.support.videos import FRAME_RATE, run_rtsp_camera


def test_slow_consumer_receives_the_latest_frames():
    stop_event, start_time = threading.Event(), time.monotonic()
    with run_rtsp_camera([], "password") as camera:
        stream = LiveStream(camera.url, FRAME_RATE, start_time, stop_event)
        frames = iter(stream)
        try:
            next(frames)
            pause_seconds = time.monotonic() - start_time
            # More frames than the queue holds, so none from before the pause can remain.
            expected_count = stream.dropped_count + 6
            wait_until(lambda: stream.dropped_count >= expected_count)
            assert next(frames).seconds > pause_seconds
            assert (stream.frame_count, stream.error) == (2, None)
        finally:
            stop_event.set()
