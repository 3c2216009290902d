"""Reads a live stream. No message contains its URL, any part of which may hold a password."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator

lazy import av

from app.video.frames import VideoFrame, get_pixel_aspect, get_sample_index

_OPTIONS = {
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    "protocol_whitelist": "rtsp,rtsps,rtp,rtmp,rtmps,srt,udp,tcp,tls,http,https,crypto",
    "analyzeduration": "1000000",
}
_TIMEOUT_SECONDS = 10
_MAX_QUEUED_FRAMES = 3
_MAX_LAG_SECONDS = 2.0
# A read that takes this long waited for the network, so no packets are backlogged.
_BLOCKED_SECONDS = 0.02


class StreamError(Exception):
    """The stream cannot be opened, or has ended."""


class LiveStream:
    """One connection, decoded in a thread that drops the frames which its consumer misses.

    A frame's `seconds` is its arrival time since `start_time`, a value of `time.monotonic`.

    Attributes:
        error: why the connection ended.
        frame_count: the frames that were passed to the consumer.
        dropped_count: the sampled frames that were not.
    """

    def __init__(
        self, url: str, frame_rate: float, start_time: float, stop_event: threading.Event
    ) -> None:
        self._url, self._frame_rate, self._start_time = url, frame_rate, start_time
        self._stop_event = stop_event
        self._frames: deque[VideoFrame] = deque(maxlen=_MAX_QUEUED_FRAMES)
        self._has_frame = threading.Event()
        self.error: str | None = None
        self.frame_count = self.dropped_count = 0

    def _read_packets(
        self, container: av.container.InputContainer, stream: av.VideoStream
    ) -> Iterator[av.Packet[av.VideoStream]]:
        """Yield packets. If decoding lags behind the source, skip to a current keyframe."""
        is_bursty = container.format.name in ("hls", "dash")
        min_delay, is_skipping, read_time = math.inf, False, time.monotonic()
        for packet in container.demux(stream):
            now = time.monotonic()
            if packet.dts is not None and packet.time_base:
                delay = now - float(packet.dts * packet.time_base)
                if is_bursty and 0 < min_delay - delay < _TIMEOUT_SECONDS:
                    self._stop_event.wait(min_delay - delay)
                elif delay < min_delay or (is_skipping and now - read_time > _BLOCKED_SECONDS):
                    min_delay = delay
                is_skipping = delay - min_delay > _MAX_LAG_SECONDS or (
                    is_skipping and not packet.is_keyframe
                )
            if self._stop_event.is_set():
                return
            if not is_skipping:
                yield packet
            read_time = time.monotonic()

    def _decode_frames(self) -> None:
        with av.open(self._url, options=_OPTIONS, timeout=_TIMEOUT_SECONDS) as container:
            if not container.streams.video:
                raise StreamError("it has no video")
            stream, last_index = container.streams.video[0], None
            pixel_aspect = get_pixel_aspect(stream)
            for packet in self._read_packets(container, stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    continue
                for decoded_frame in frames:
                    seconds = time.monotonic() - self._start_time
                    if last_index != (last_index := get_sample_index(seconds, self._frame_rate)):
                        self.dropped_count += len(self._frames) == _MAX_QUEUED_FRAMES
                        self._frames.append(VideoFrame(decoded_frame, seconds, pixel_aspect))
                        self._has_frame.set()
        raise StreamError("the stream ended")

    def _run_decoder(self) -> None:
        try:
            self._decode_frames()
        except av.ExitError:
            self.error = f"no data for {_TIMEOUT_SECONDS} s"
        except av.FFmpegError as error:
            self.error = str(error.strerror)
        except Exception as error:
            self.error = str(error) if isinstance(error, StreamError) else type(error).__name__

    def __iter__(self) -> Iterator[VideoFrame]:
        """Yield frames until the connection ends or `stop_event` is set."""
        threading.Thread(target=self._run_decoder, daemon=True).start()
        while (self._frames or not self.error) and not self._stop_event.is_set():
            if self._frames:
                self.frame_count += 1
                yield self._frames.popleft()
            else:
                self._has_frame.wait(0.2)
                self._has_frame.clear()
