import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.figures import draw_figure

SEEDS = st.integers(0, 10**6)


@given(SEEDS, SEEDS, SEEDS)
def test_image_is_determined_by_person_camera_and_shot(person, camera, shot):
    image = draw_figure(person, camera, shot)
    assert (image.shape, image.dtype) == ((128, 64, 3), np.uint8)
    np.testing.assert_array_equal(image, draw_figure(person, camera, shot))
    for changed_arguments in np.array([person, camera, shot]) + np.eye(3, dtype=int):
        assert (draw_figure(*changed_arguments) != image).any()


def test_clothing_colours_are_consistent_across_cameras():
    def measure_colours(camera):
        images = np.stack([draw_figure(person, camera) for person in range(20)])
        torso, legs = images[:, 30:62, 28:36], images[:, 74:82, 24:40]
        return np.hstack([torso.mean((1, 2)), legs.mean((1, 2))])

    distances = np.linalg.norm(measure_colours(0)[:, None] - measure_colours(1), axis=2)
    assert (distances.argmin(axis=1) == np.arange(20)).mean() >= 0.9
