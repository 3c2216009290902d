"""Random augmentation of whole batches (N, H, W, C), on the device that holds them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from models.training.task import Size

_PADDING_FRACTION = 10 / 256
_ERASE_PROBABILITY = 0.5
_ERASE_AREA_RANGE = (0.02, 0.4)
_MAX_ERASE_ASPECT_RATIO = 3.3


def flip_and_crop(pixels: Tensor, size: Size) -> Tensor:
    """Crop each image to `size` at a random offset, and mirror it with probability 0.5."""
    count, height, width, _ = pixels.shape
    device = pixels.device
    top = torch.randint(height - size[0] + 1, (count, 1), device=device)
    left = torch.randint(width - size[1] + 1, (count, 1), device=device)
    rows = top + torch.arange(size[0], device=device)
    columns = left + torch.arange(size[1], device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    row_offsets = width * (rows + height * torch.arange(count, device=device)[:, None])
    indices = row_offsets[:, :, None] + columns[:, None]
    return pixels.reshape(-1, 3)[indices]


def flip_and_shift(pixels: Tensor) -> Tensor:
    """Mirror each image with probability 0.5, and translate it over a black border."""
    _, height, width, _ = pixels.shape
    padding = round(_PADDING_FRACTION * height)
    return flip_and_crop(functional.pad(pixels, (0, 0, *[padding] * 4)), (height, width))


def shift_maps(maps: Tensor) -> Tensor:
    """Translate each image's feature maps by up to one cell on each axis, repeating the edges."""
    count, height, width, channels = maps.shape
    rows, columns = (
        (
            torch.arange(side, device=maps.device)
            + torch.randint(-1, 2, (count, 1), device=maps.device)
        ).clamp(0, side - 1)
        for side in (height, width)
    )
    row_offsets = width * (rows + height * torch.arange(count, device=maps.device)[:, None])
    indices = row_offsets[:, :, None] + columns[:, None]
    return maps.reshape(-1, channels).index_select(0, indices.flatten()).view(maps.shape)


def _mask_random_intervals(lengths: Tensor, limit: int) -> Tensor:
    """Return a mask (N, `limit`) with one run of each of `lengths` at a random offset."""
    starts = torch.rand_like(lengths) * (limit - lengths)
    positions = torch.arange(limit, device=lengths.device) + 0.5
    return (positions >= starts[:, None]) & (positions < (starts + lengths)[:, None])


def erase_rectangles(pixels: Tensor, fill: Tensor) -> Tensor:
    """Set a random rectangle in half of the images to `fill` (C,) (Zhong et al. 2020)."""
    count, height, width, _ = pixels.shape
    areas = torch.empty(count, device=pixels.device).uniform_(*_ERASE_AREA_RANGE) * height * width
    max_log_ratio = math.log(_MAX_ERASE_ASPECT_RATIO)
    ratios = torch.empty_like(areas).uniform_(-max_log_ratio, max_log_ratio).exp()
    widths = (areas / ratios).sqrt().clamp(max=width)
    heights = (areas / widths).clamp(max=height) * (torch.rand_like(areas) < _ERASE_PROBABILITY)
    rows, columns = _mask_random_intervals(heights, height), _mask_random_intervals(widths, width)
    return torch.where((rows[:, :, None] & columns[:, None])[..., None], fill, pixels)


def splice_bodies(pixels: Tensor) -> Tensor:
    """In half of the images, replace the rows below a random waistline with another image's."""
    count, height, _, _ = pixels.shape
    waistlines = torch.empty(count, 1, device=pixels.device).uniform_(0.4, 0.6) * height
    is_below = torch.arange(height, device=pixels.device) > waistlines
    mask = is_below & (torch.rand_like(waistlines) < 0.5)
    return torch.where(mask[:, :, None, None], pixels.roll(1, 0), pixels)
