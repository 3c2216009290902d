"""Runs the documentation's example of a tracker's loop."""

import re
from pathlib import Path

import numpy as np

from models.figures import draw_figure
from tests.support.api_calls import list_all_items, sqlite_only

pytestmark = sqlite_only
DOCUMENTATION_PATH = Path(__file__).parents[2] / "docs" / "client.md"


def iterate_tracked_frames():
    """Yield an empty BGR frame, and then frames in which two people walk side by side."""
    yield np.zeros((200, 320, 3), np.uint8), []
    for shot in range(6):
        frame, tracks = np.zeros((200, 320, 3), np.uint8), []
        for person in range(2):
            left = 150 * person + 10 * shot
            frame[40:168, left : left + 64] = draw_figure(person, 0, shot)[..., ::-1]
            tracks.append((np.int64(person + 7), np.array([left, 40, left + 64, 168], np.float32)))
        yield frame, tracks


def test_the_tracker_loop_assigns_each_track_its_own_person(api, capsys):
    example = re.search(
        r"### A tracker's loop.*?```python\n(.*?)```", DOCUMENTATION_PATH.read_text(), re.S
    )[1]
    arguments = f"{str(api.base_url)!r}, gallery={api.params['gallery']!r}"
    source = example.replace('"http://127.0.0.1:8000"', arguments)
    assert source != example
    exec(source, {"tracked_frames": iterate_tracked_frames()})

    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [track for track, *_ in lines] == ["7", "8"] * 6
    first_person_id, second_person_id = (int(person_id) for _, person_id, _ in lines[-2:])
    assert first_person_id != second_person_id
    images = list_all_items(api)
    assert {(image["width"], image["height"], image["camera"]) for image in images} == {
        (64, 128, "lobby")
    }
