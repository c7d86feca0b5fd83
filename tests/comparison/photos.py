"""What the comparisons of image steps with torchvision share: the images, and the two ways to compare."""

import functools

import numpy as np
import torch
from PIL import Image

import feedline as fl
from feedline.image import Pipeline

LEVELS = 3  # how far a value may lie from torchvision's
RESAMPLED = 0.97  # the share of values that must lie so near, after a warp or a resize


@functools.cache
def real_photos(shared, count=6):
    """RGB arrays of about 500 x 375, given the `shared` fixture. They are read-only, since tests share them."""
    paths = sorted(shared.glob("images/hymenoptera/*/*.jpg"))
    return [np.asarray(Image.open(path).convert("RGB")) for path in paths[:: len(paths) // count][:count]]


def assorted(shared, count=4):
    """Real photos, and from them the awkward kinds, by name. Each is height x width x channels, in uint8."""
    photos = real_photos(shared, count)
    grey = np.asarray(Image.fromarray(photos[0]).convert("L"))[..., None]
    return {f"photo {number}": photo for number, photo in enumerate(photos)} | {
        "grey": grey,
        "grey in three channels": grey.repeat(3, axis=2),
        "flat": np.full((40, 50, 3), (200, 90, 30), np.uint8),
        "black": np.zeros((33, 31, 3), np.uint8),
        "white": np.full((31, 33, 3), 255, np.uint8),
        "one pixel": photos[-1][100:101, 100:101],
        "tiny": photos[-1][100:160:20, 100:140:20],
        "odd": photos[-1][3:134, 5:102],
        "strip": photos[0][100:107, :211],
    }


def ours(image, *steps, times=1, seed=0, **options):
    """A list of `times` results for one image, each with its own draws."""
    rows = fl.as_dataset(range(times)).map(lambda _: {"image": image}).map(Pipeline("image", *steps, **options))
    (batch,) = fl.DataLoader(rows, times, seed=seed, collate_fn=list, num_workers=0)
    return [row["image"] for row in batch]


def theirs(image, transform):
    """What a torchvision transform or function gives for the image as a uint8 tensor, with channels last again."""
    return transform(torch.from_numpy(image.copy()).permute(2, 0, 1)).permute(1, 2, 0).numpy()


def assert_near(found, expected, name="", *, levels=LEVELS, share=1.0):
    """`share` of the values lie within `levels`."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
    apart = np.abs(found.astype(np.float64) - expected)
    near = (apart <= levels).mean()
    assert near >= share, f"{name}: {near:.2%} of the values are within {levels} levels; the worst is {apart.max()} off"


def assert_same_distribution(found, expected, name=""):
    """Two samples of numbers pass the Kolmogorov-Smirnov test, which a true match fails once in 10,000 seeds."""
    found, expected = np.sort(np.ravel(found)), np.sort(np.ravel(expected))
    points = np.concatenate([found, expected])
    below = [np.searchsorted(sample, points, side="right") / len(sample) for sample in (found, expected)]
    gap, limit = np.abs(below[0] - below[1]).max(), 2.23 * np.sqrt(1 / len(found) + 1 / len(expected))
    assert gap < limit, f"{name}: the distributions are {gap:.3f} apart, and chance explains {limit:.3f}"
