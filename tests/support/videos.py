"""Synthetic video files, and an RTSP server on loopback."""

import base64
import itertools
import re
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np

from models.scenes import SCENE_SIZE, Walk, draw_footage, draw_scene

FRAME_RATE = 10
TWO_WALKS = (Walk(1, 0), Walk(2, 1, lane=1))


def encode_video(
    path,
    frames=None,
    *,
    codec="libx264",
    times=None,
    rotation=0,
    pixel_aspect=1,
    has_audio=False,
    metadata=(),
    **container_options,
):
    """Write `frames`, by default of TWO_WALKS, at `times` in seconds or else at FRAME_RATE."""
    frames = draw_footage(TWO_WALKS, FRAME_RATE) if frames is None else frames
    options = {
        "libx264": {"preset": "veryfast", "g": "20"},
        "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"},
        "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    }
    time_base = Fraction(1, 1000 if times else FRAME_RATE)
    with av.open(path, "w", container_options=container_options) as container:
        container.metadata.update(metadata)
        stream = container.add_stream(codec, FRAME_RATE, options.get(codec))
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.cctx.time_base, stream.cctx.sample_aspect_ratio = time_base, Fraction(pixel_aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        audio = container.add_stream("aac", 8000, layout="mono") if has_audio else None
        for index, pixels in enumerate(frames):
            pixels = np.rot90(pixels, -rotation // 90)[:, ::pixel_aspect]
            if not index:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:  # 10 s of silence.
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 80_000), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return path


def post_video(client, path, **fields):
    with path.open("rb") as file:
        return client.post("/videos", files={"file": (path.name, file)}, data=fields)


def _encode_access_units(frames):
    """Return the H.264 NAL units of each frame."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height = SCENE_SIZE
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, FRAME_RATE)
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "g": "5"}
    packets = (encoder.encode(av.VideoFrame.from_ndarray(pixels))[0] for pixels in frames)
    return [re.split(b"\0\0\0?\1", bytes(packet))[1:] for packet in packets]


class RtspCamera:
    """Streams one of `scenes`, each a list of `Walk`, per connection, and then disconnects."""

    def __init__(self, listener, scenes, password):
        self._listener = listener
        self._recordings = [
            _encode_access_units(draw_footage(walks, FRAME_RATE)) for walks in scenes
        ]
        self._empty_recording = _encode_access_units([draw_scene([], 0)] * 5)
        self._credentials = base64.b64encode(f"admin:{password}".encode()).decode()
        self.url = f"rtsp://admin:{password}@127.0.0.1:{listener.getsockname()[1]}/live"
        self.connection_count = 0

    def _respond_until_play(self, connection):
        requests = connection.makefile(newline="\r\n")
        while request := "".join(itertools.takewhile(str.strip, requests)):
            status, body = "200 OK", ""
            headers = [re.search("CSeq: .*?(?=\r)", request)[0], "Session: 1"]
            if self._credentials not in request:
                status = "401 Unauthorized"
                headers.append('WWW-Authenticate: Basic realm="camera"')
            elif request.startswith("DESCRIBE"):
                body = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
            elif request.startswith("SETUP"):
                headers.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            lines = [f"RTSP/1.0 {status}", *headers, f"Content-Length: {len(body)}", "", body]
            connection.sendall("\r\n".join(lines).encode())
            if request.startswith("PLAY"):
                return True
        return False

    def _send_frames(self, connection, access_units):
        sequence, start_time = itertools.count(), time.monotonic()
        for index, units in enumerate(access_units):
            time.sleep(max(start_time + index / FRAME_RATE - time.monotonic(), 0))
            for unit in units:
                payload_type = 96 | 128 * (unit is units[-1])
                timestamp = index * 90_000 // FRAME_RATE
                header = struct.pack(">BBHII", 128, payload_type, next(sequence), timestamp, 1)
                connection.sendall(struct.pack(">cBH", b"$", 0, 12 + len(unit)) + header + unit)

    def serve_connections(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection, suppress(ConnectionError):
                    if self._respond_until_play(connection):
                        self.connection_count += 1
                        recordings = self._recordings or [itertools.cycle(self._empty_recording)]
                        self._send_frames(connection, recordings.pop(0))


@contextmanager
def run_rtsp_camera(scenes, password):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        camera = RtspCamera(listener, scenes, password)
        threading.Thread(target=camera.serve_connections, daemon=True).start()
        yield camera
        listener.shutdown(socket.SHUT_RDWR)
