"""The crops, the flip and the resizes beside torchvision v2: their values, and the distributions of their draws."""

from functools import partial
from operator import itemgetter

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from feedline.image import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from tests.comparison.photos import RESAMPLED, assert_near, assert_same_distribution, assorted, ours, theirs

DRAWS = 2000
SIDES = "top", "left", "height", "width"


def places(height, width):
    """An image whose pixels hold their own row and column, counted from 1, so that a result tells what was drawn."""
    return np.indices((height, width), np.float32).transpose(1, 2, 0) + 1


def parts(shape, times, **options):
    """The top, left, height and width of each crop that RandomResizedCrop draws, which are the same for any size."""
    step = RandomResizedCrop(shape, interpolation="nearest-exact", **options)  # no smaller, so it keeps the corners
    corners = np.array([(each[0, 0], each[-1, -1]) for each in ours(places(*shape), step, times=times)], int)
    return np.hstack([corners[:, 0] - 1, corners[:, 1] - corners[:, 0] + 1])


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest", "nearest-exact"])
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize(("size", "max_size"), [(224, None), ((37, 101), None), ((600, 13), None), (64, 70)])
def test_resize(shared, method, antialias, size, max_size):
    for name, image in assorted(shared).items():
        expected = theirs(image, v2.Resize(size, InterpolationMode(method), max_size, antialias))
        (found,) = ours(image, Resize(size, method, max_size, antialias))
        # torchvision rounds and clips between its two passes, which shows where a bicubic filter overshoots.
        limits = {"bilinear": {"levels": 1}, "bicubic": {"share": RESAMPLED}}.get(method, {"levels": 0})
        assert_near(found, expected, name, **limits)


@pytest.mark.parametrize("size", [224, 1, (2, 5), (100, 97), (600, 32), (376, 501)])
def test_center_crop(shared, size):
    for name, image in assorted(shared).items():
        assert_near(ours(image, CenterCrop(size))[0], theirs(image, v2.CenterCrop(size)), name, levels=0)


def test_flip(shared):
    for name, image in assorted(shared).items():
        for p in 0, 1:
            assert_near(ours(image, RandomFlip(p))[0], theirs(image, v2.RandomHorizontalFlip(p)), name, levels=0)
    pair = places(1, 2)
    found = [each[0, 0, 1] for each in ours(pair, RandomFlip(0.3), times=DRAWS)]
    torch.manual_seed(0)
    assert_same_distribution(found, [theirs(pair, v2.RandomHorizontalFlip(0.3))[0, 0, 1] for _ in found])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [1, (2, 1), (0, 1, 2, 0)])
def test_random_crop(shared, mode, padding):
    fill = 77 * (mode == "constant")
    for name, image in assorted(shared).items():
        if mode in ("reflect", "symmetric") and min(image.shape[:2]) <= np.max(padding):
            continue  # torchvision mirrors no further than the image reaches
        padded = theirs(image, v2.Pad(padding, fill, mode))
        height, width = image.shape[:2]
        offsets = np.ndindex(*(np.subtract(padded.shape[:2], (height, width)) + 1))
        possible = {padded[top : top + height, left : left + width].tobytes() for top, left in offsets}
        found = ours(image, RandomCrop((height, width), padding, fill=fill, padding_mode=mode), times=8)
        assert {each.tobytes() for each in found} <= possible, name


@pytest.mark.parametrize(
    ("shape", "options"),
    [((20, 31), {}), ((12, 12), {"padding": (3, 1)}), ((8, 15), {"pad_if_needed": True, "padding": 1})],
)
def test_where_random_crop_cuts(shape, options):
    torch.manual_seed(0)
    image, transform = places(*shape), v2.RandomCrop(12, **options)
    found, expected = (
        ours(image, RandomCrop(12, **options), times=DRAWS),
        [theirs(image, transform) for _ in range(DRAWS)],
    )
    found, expected = (np.array(crops)[:, 6, 6] for crops in (found, expected))
    assert set(map(tuple, found)) == set(map(tuple, expected))
    for axis in range(2):
        assert_same_distribution(found[:, axis], expected[:, axis])


@pytest.mark.parametrize("antialias", [True, False])
def test_random_resized_crop(shared, antialias):
    for name, image in assorted(shared).items():
        found = ours(image, RandomResizedCrop((64, 48), antialias=antialias), times=4)
        for each, part in zip(found, parts(image.shape[:2], 4).tolist(), strict=True):
            crop = partial(
                functional.resized_crop, **dict(zip(SIDES, part, strict=True)), size=[64, 48], antialias=antialias
            )
            assert_near(each, theirs(image, crop), name, levels=1)


@pytest.mark.parametrize("shape", [(37, 50), (50, 23), (4, 90), (3, 2), (1, 1)])
@pytest.mark.parametrize("options", [{}, {"scale": (0.5, 1.2), "ratio": (0.5, 1.1)}])
def test_the_parts_that_random_resized_crop_takes(shape, options):
    torch.manual_seed(0)
    transform, image = v2.RandomResizedCrop(8, **options), torch.zeros(3, *shape)
    expected = np.array([itemgetter(*SIDES)(transform.make_params([image])) for _ in range(DRAWS)])
    found = parts(shape, DRAWS, **options)
    for number, side in enumerate(SIDES):
        assert_same_distribution(found[:, number], expected[:, number], side)
    for name, combine in {"area": np.multiply, "ratio": np.divide}.items():
        assert_same_distribution(combine(*found[:, 2:].T), combine(*expected[:, 2:].T), name)
