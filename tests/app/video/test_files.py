"""Decoding of ordinary, damaged and oversized video files."""

from contextlib import closing
from datetime import UTC, datetime

import av
import numpy as np
import pytest

from app.errors import InvalidError, TooLargeError
from app.settings import Settings
from app.video.files import VideoFile
from tests.support.api_calls import draw_person_jpeg
from tests.support.videos import FRAME_RATE, encode_video

FRAME_SIZE = (96, 64)
FRAME_COUNT = 60


def draw_numbered_frames(count=FRAME_COUNT):
    """Yield frames whose top left quarter is red, and whose lower half encodes their index."""
    rng = np.random.default_rng(0)
    for index in range(count):
        pixels = np.zeros((FRAME_SIZE[1], FRAME_SIZE[0], 3), np.uint8)
        pixels[:32, :48, 0] = 255
        pixels[:32, 48:] = rng.integers(0, 60, (32, 48, 1))
        pixels[32:] = np.repeat([255 * (index >> bit & 1) for bit in range(6)], 16)[:, None]
        yield pixels


def decode_frame_index(frame):
    pixels = frame.render(frame.size)
    assert frame.size == FRAME_SIZE
    assert np.allclose(pixels[16, 24], (255, 0, 0), atol=40)
    return sum(int(pixels[48, 16 * bit + 8, 1] > 128) << bit for bit in range(6))


def read_video(path, frame_rate=2, **limits):
    with closing(VideoFile(path, Settings(**limits))) as video:
        return video, list(video.read_frames(frame_rate))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mov", {"codec": "libx265"}),
        ("a.mkv", {"has_audio": True}),
        ("a.mp4", {"has_audio": True}),
        ("a.avi", {"codec": "mjpeg"}),
        ("a.avi", {}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.ts", {}),
        ("a.ts", {"codec": "libx265", "has_audio": True}),
        ("a.mp4", {"rotation": 90}),
        ("a.mov", {"rotation": -90}),
        ("a.mp4", {"rotation": 180}),
        ("a.mp4", {"pixel_aspect": 2}),
    ],
    ids=str,
)
def test_frames_are_upright_and_sampled_by_time(tmp_path, name, options):
    video, frames = read_video(encode_video(tmp_path / name, draw_numbered_frames(), **options))
    assert [decode_frame_index(frame) for frame in frames] == list(range(0, FRAME_COUNT, 5))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(12) / 2, abs=0.002)
    assert not video.is_truncated
    assert video.end_seconds == pytest.approx(6, abs=0.002)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_rate_uses_presentation_times(tmp_path, name):
    times = [index / 30 if index < 45 else index - 43.0 for index in range(FRAME_COUNT)]
    video, frames = read_video(encode_video(tmp_path / name, draw_numbered_frames(), times=times))
    expected = [times[decode_frame_index(frame)] for frame in frames]
    assert [frame.seconds for frame in frames] == pytest.approx(expected, abs=0.002)
    assert len(frames) == 3 + 15
    assert not video.is_truncated


def test_concatenated_recordings_have_continuous_timestamps(tmp_path):
    path = encode_video(tmp_path / "a.ts", draw_numbered_frames())
    path.write_bytes(2 * path.read_bytes())
    _, frames = read_video(path)
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(24) / 2, abs=0.002)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi"])
def test_reading_resumes_at_any_frame(tmp_path, name):
    path = encode_video(tmp_path / name, draw_numbered_frames())
    _, frames = read_video(path, 3)
    for index, frame in enumerate(frames):
        with closing(VideoFile(path, Settings())) as video:
            resumed_frames = video.read_frames(
                3, start_seconds=frame.seconds, keyframe_seconds=frame.keyframe_seconds
            )
            assert [(item.seconds, decode_frame_index(item)) for item in resumed_frames] == [
                (item.seconds, decode_frame_index(item)) for item in frames[index:]
            ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mjpeg"}),
        ("a.ts", {}),
    ],
)
def test_truncated_recording_yields_its_frames(tmp_path, name, options):
    path = encode_video(tmp_path / name, draw_numbered_frames(), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5 | 1])
    video, frames = read_video(path)
    assert video.is_truncated
    assert 2 < video.end_seconds < 4.5
    assert [decode_frame_index(frame) for frame in frames[:4]] == [0, 5, 10, 15]


def test_creation_time_is_read(tmp_path):
    metadata = {"creation_time": "2024-05-17T09:30:00Z"}
    video, _ = read_video(
        encode_video(tmp_path / "a.mp4", draw_numbered_frames(3), metadata=metadata)
    )
    assert video.created_at == datetime(2024, 5, 17, 9, 30, tzinfo=UTC)


def test_non_video_files_are_rejected(tmp_path):
    complete_path = encode_video(tmp_path / "a.mp4", draw_numbered_frames())
    segment_path = encode_video(tmp_path / "a.ts", draw_numbered_frames())
    with av.open(audio_path := tmp_path / "audio.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{segment_path}\n#EXT-X-ENDLIST\n"
    for name, data, expected_message in [
        ("b.mp4", b"", "is empty"),
        ("b.mp4", b"some text\n" * 1000, "is not an MP4"),
        ("b.mp4", draw_person_jpeg(), "is not an MP4"),
        ("b.m3u8", playlist.encode(), "is not an MP4"),
        ("b.ffconcat", b"ffconcat version 1.0\nfile a.mp4\n", "is not an MP4"),
        ("b.mp4", complete_path.read_bytes()[:5000], "no readable index"),
        ("b.mp4", audio_path.read_bytes(), "no video stream"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InvalidError, match=expected_message):
            read_video(tmp_path / name)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_limits_are_checked_before_decoding(tmp_path, name):
    path = encode_video(tmp_path / name, draw_numbered_frames())
    with pytest.raises(TooLargeError, match="96 x 64, over the limit of 6000 pixels"):
        VideoFile(path, Settings(max_video_pixels=6000))
    with pytest.raises(TooLargeError, match="over the limit of 100 pixels"):
        VideoFile(path, Settings(max_video_pixels=100))
    with pytest.raises(TooLargeError, match="lasts 6 s, over the limit of 5 s"):
        VideoFile(path, Settings(max_video_seconds=5))
    read_video(path, max_video_pixels=96 * 64, max_video_seconds=FRAME_COUNT // FRAME_RATE)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_corrupt_data_is_skipped_or_rejected(tmp_path, name):
    path, rng = encode_video(tmp_path / name, draw_numbered_frames()), np.random.default_rng(0)
    original_data = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(25):
        data = original_data.copy()
        data[rng.integers(len(data), size=30)] = rng.integers(256, size=30)
        path.write_bytes(data)
        try:
            times = [frame.seconds for frame in read_video(path)[1]]
        except InvalidError, TooLargeError:
            continue
        assert times == sorted(set(times))
