"""Decodes a video file, within limits. It can open no other file and no URL."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

lazy import av

from app.errors import InvalidError, TooLargeError
from app.settings import Settings
from app.video.frames import VideoFrame, get_pixel_aspect, get_sample_index

# Playlists and concat scripts, which name other files and URLs, are absent.
_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,dhav"
_DEFAULT_FRAME_RATE = 25
# A file is damaged if this many packets yield no frame.
_MAX_PACKETS_BEFORE_FIRST_FRAME = 2000
# FFmpeg's own `max_pixels` counts padding, and a frame that it rejects reports no size.
_DECODER_PIXEL_MARGIN = 4
# Recorders with no clock write the epoch of 1904, 1970 or 2000.
_MIN_CREATION_YEAR = 2001


class VideoFile:
    """An open video, whose frames can be read once. Times count from its first frame.

    Attributes:
        duration: the declared length in seconds, or None.
        created_at: the declared start of the recording, or None.
        end_seconds: the time up to which the file has been read.
        damaged_packet_count: the number of packets that could not be decoded.

    Raises:
        InvalidError: the file is not a video.
        TooLargeError: it exceeds `max_video_pixels` or `max_video_seconds`.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        self._max_pixels, self._max_seconds = settings.max_video_pixels, settings.max_video_seconds
        self.end_seconds, self.damaged_packet_count = 0.0, 0
        self._has_damaged_end = False
        self._size, self._position = path.stat().st_size, 0
        with ExitStack() as resources:
            self._container = resources.enter_context(self._open_container(path, resources))
            self._stream = self._select_stream()
            self._frame_seconds = 1 / float(self._stream.guessed_rate or _DEFAULT_FRAME_RATE)
            # MPEG-TS declares no duration, but consists of packets of one size.
            self._has_partial_packet = self._container.format.name == "mpegts" and all(
                self._size % size for size in (188, 192, 204)
            )
            self.duration, self.created_at = self._read_duration(), self._read_creation_time()
            self._check_limits(
                self._stream.cctx.width, self._stream.cctx.height, self.duration or 0
            )
            self.close = resources.pop_all().close

    def _open_container(self, path: Path, resources: ExitStack) -> av.container.InputContainer:
        file = resources.enter_context(path.open("rb"))
        if not (header := file.read(8)):
            raise InvalidError("the file is empty")
        file.seek(0)
        options = {
            "format_whitelist": _DEMUXERS,
            "protocol_whitelist": "none",
            "max_pixels": str(_DECODER_PIXEL_MARGIN * self._max_pixels),
        }
        try:
            return av.open(file, "r", options=options)
        except (av.FFmpegError, OSError) as error:
            if header[4:] == b"ftyp":
                raise InvalidError(
                    "the MP4 or MOV file has no readable index (moov atom), which a recorder "
                    "writes when it stops; repair the file, or record as MKV or MPEG-TS"
                ) from error
            raise InvalidError(
                "it is not an MP4, MOV, MKV, WebM, AVI or MPEG-TS video, or its header is damaged"
            ) from error

    def _select_stream(self) -> av.VideoStream:
        streams = [
            stream
            for stream in self._container.streams.video
            if not stream.disposition & av.stream.Disposition.attached_pic
        ]
        if not streams:
            raise InvalidError("the file has no video stream")
        if not (streams := [stream for stream in streams if stream.cctx]):
            raise InvalidError("the video's codec is not supported")
        return max(streams, key=lambda stream: stream.cctx.width * stream.cctx.height)

    def _read_duration(self) -> float | None:
        stream = self._stream
        if self._container.format.name == "avi" and stream.frames and stream.time_base:
            return float(stream.frames * stream.time_base)  # FFmpeg shortens a truncated file's.
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        with suppress(KeyError, ValueError):  # Matroska's tag excludes a longer audio stream.
            hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
            return 3600 * hours + 60 * minutes + seconds - self._get_start_seconds()
        return self._container.duration / av.time_base if self._container.duration else None

    def _get_start_seconds(self) -> float:
        return float((self._stream.start_time or 0) * (self._stream.time_base or 0))

    def _read_creation_time(self) -> datetime | None:
        with suppress(KeyError, ValueError, OverflowError):
            time = datetime.fromisoformat(self._container.metadata["creation_time"])
            time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
            if time.year >= _MIN_CREATION_YEAR and time <= datetime.now(UTC):
                return time
        return None

    def _check_limits(self, width: int, height: int, seconds: float) -> None:
        if width * height > self._max_pixels:
            raise TooLargeError(
                f"the video is {width} x {height}, over the limit of {self._max_pixels} pixels"
            )
        if seconds > self._max_seconds:
            raise TooLargeError(
                f"the video lasts {seconds:.0f} s, over the limit of {self._max_seconds:g} s"
            )

    @property
    def progress(self) -> float:
        """The fraction that has been read."""
        if self.duration:
            return min(self.end_seconds / self.duration, 1)
        return self._position / self._size

    @property
    def is_truncated(self) -> bool:
        """Whether the data ended early. Valid after all frames are read."""
        tolerance = max(1.0, 2 * self._frame_seconds)
        return (
            self._has_damaged_end
            or self._has_partial_packet
            or self.end_seconds < (self.duration or 0) - tolerance
        )

    def _read_packets(self) -> Iterator[av.Packet[av.VideoStream]]:
        """Yield packets, with timestamps that continue where joined recordings reset them."""
        shift, last_dts = 0, None
        one_second = round(1 / (self._stream.time_base or 1))
        try:
            for packet in self._container.demux(self._stream):
                if not packet.size:
                    continue
                if packet.dts is not None:
                    if last_dts is not None and packet.dts + shift < last_dts - one_second:
                        shift = last_dts + (packet.duration or 1) - packet.dts
                    packet.dts = last_dts = packet.dts + shift
                if packet.pts is not None:
                    packet.pts += shift
                self._has_damaged_end = packet.is_corrupt
                self._position = packet.pos or self._position
                yield packet
        except av.FFmpegError:
            self._has_damaged_end = True

    def _get_seconds(self, timestamp: int) -> float:
        return float(timestamp * (self._stream.time_base or 0)) - self._get_start_seconds()

    def _is_sampled(self, seconds: float, frame_rate: float) -> bool:
        """Return False if an earlier frame is expected in the sampling interval of `seconds`."""
        previous_seconds = seconds - self._frame_seconds
        return get_sample_index(seconds, frame_rate) > get_sample_index(
            previous_seconds, frame_rate
        )

    def _decode_frames(
        self, frame_rate: float, keyframe_seconds: float
    ) -> Iterator[tuple[av.VideoFrame, int | None]]:
        """Yield frames and their timestamps. Unsampled non-reference frames are skipped."""
        decoder, is_seeking, has_frame = self._stream.cctx, keyframe_seconds > 0, False
        # AVI has no presentation times, so reordered frames take the packets' times in order.
        is_avi = self._container.format.name == "avi"
        packet_times = deque[int | None](maxlen=decoder.reorder_depth + 1)
        for packet in chain(self._read_packets(), [None]):
            if packet is not None:
                timestamp = packet.dts if is_avi or packet.pts is None else packet.pts
                seconds = self._get_seconds(timestamp or 0)
                if is_seeking and not (packet.is_keyframe and seconds >= keyframe_seconds):
                    continue
                is_seeking = False
                is_needed = is_avi or packet.pts is None or self._is_sampled(seconds, frame_rate)
                decoder.skip_frame = "DEFAULT" if is_needed else "NONREF"
                packet_times.append(timestamp)
                if not is_needed:
                    self.end_seconds = max(self.end_seconds, seconds + self._frame_seconds)
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                self.damaged_packet_count += 1
                if not has_frame and self.damaged_packet_count > _MAX_PACKETS_BEFORE_FIRST_FRAME:
                    return
                continue
            for frame in frames:
                has_frame = True
                use_packet_time = is_avi and packet_times
                yield (
                    frame,
                    packet_times.popleft() if use_packet_time else frame.best_effort_timestamp,
                )

    def read_frames(
        self, frame_rate: float, *, start_seconds: float = 0, keyframe_seconds: float = 0
    ) -> Iterator[VideoFrame]:
        """Yield the first frame of each interval of 1 / `frame_rate`, from `start_seconds`.

        Args:
            keyframe_seconds: the attribute of the frame at `start_seconds` in an earlier read.
                Packets before it are not decoded.
        """
        pixel_aspect, last_index = get_pixel_aspect(self._stream), None
        for decoded_frame, timestamp in self._decode_frames(frame_rate, keyframe_seconds):
            seconds = self.end_seconds if timestamp is None else self._get_seconds(timestamp)
            self._check_limits(decoded_frame.width, decoded_frame.height, seconds)
            self.end_seconds = max(self.end_seconds, seconds + self._frame_seconds)
            if decoded_frame.key_frame:
                keyframe_seconds = seconds
            index = get_sample_index(seconds, frame_rate)
            if seconds >= start_seconds and (last_index is None or index > last_index):
                last_index = index
                yield VideoFrame(decoded_frame, seconds, pixel_aspect, keyframe_seconds)
        if last_index is None and not start_seconds:
            raise InvalidError("the video has no frame that can be decoded")
