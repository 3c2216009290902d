import torch
from hypothesis import given
from hypothesis import strategies as st

from models.training.augmentation import (
    erase_rectangles,
    flip_and_crop,
    flip_and_shift,
    shift_maps,
    splice_bodies,
)


def test_each_image_is_flipped_shifted_and_erased_independently():
    pixels = torch.zeros(200, 64, 32, 3, dtype=torch.uint8)
    pixels[:, :, :16, 0] = pixels[:, :, 16:, 2] = 255
    torch.manual_seed(0)
    batch = erase_rectangles(flip_and_shift(pixels), torch.tensor([1, 116, 1], dtype=torch.uint8))
    is_flipped = (batch[:, :, :14, 2] == 255).any(dim=(1, 2))
    erased_fractions = (batch[..., 1] == 116).float().mean(dim=(1, 2))
    is_shifted = (batch.sum(3) == 0).any(dim=(1, 2))
    assert 0.35 < is_flipped.float().mean() < 0.65
    assert 0.35 < (erased_fractions > 0).float().mean() < 0.65
    assert 0.3 < erased_fractions.max() < 0.45
    assert is_shifted.float().mean() > 0.85


@given(st.integers(0, 1000), st.integers(1, 8), st.integers(1, 6))
def test_a_crop_is_a_window_of_its_own_image(seed, height, width):
    torch.manual_seed(seed)
    pixels = torch.arange(4 * 8 * 6 * 3).view(4, 8, 6, 3)
    for image, crop in zip(pixels, flip_and_crop(pixels, (height, width)), strict=True):
        top, left, _ = (image == crop.min()).nonzero()[0]
        window = image[top : top + height, left : left + width]
        assert crop.equal(window) or crop.equal(window.flip(1))


def test_maps_are_shifted_by_each_of_nine_offsets():
    torch.manual_seed(0)
    maps = torch.arange(200 * 5 * 4 * 2).view(200, 5, 4, 2)
    differences = (shift_maps(maps) - maps)[:, 1:-1, 1:-1].flatten(1)
    assert (differences == differences[:, :1]).all()
    expected = {8 * row + 2 * column for row in (-1, 0, 1) for column in (-1, 0, 1)}
    assert set(differences[:, 0].tolist()) == expected


def test_splicing_keeps_the_upper_body_and_replaces_half_of_the_lower_bodies():
    torch.manual_seed(0)
    pixels = torch.arange(200).view(-1, 1, 1, 1).expand(-1, 20, 4, 3)
    spliced_pixels = splice_bodies(pixels)
    assert spliced_pixels[:, :8].equal(pixels[:, :8])
    assert 0.35 < (spliced_pixels[:, 13:] != pixels[:, 13:]).float().mean() < 0.65
