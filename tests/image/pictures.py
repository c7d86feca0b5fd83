"""Making images, and sending them through a pipeline."""

import io

import numpy as np
from PIL import Image

import feedline as fl
from feedline.image import Pipeline


def noise(rng, height, width, channels=3):
    return rng.integers(0, 256, (height, width, channels), np.uint8)


def photo(height=48, width=64, seed=0):
    """Smooth, so that lossy formats keep it, and with no symmetry."""
    coarse = noise(np.random.default_rng(seed), 4, 5)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def through(values, *steps, layout="HWC"):
    """Each value's image, all made in one block, whatever their sizes."""
    rows = fl.as_dataset({"n": np.arange(len(values))}).map(lambda row: {"image": values[row["n"]]})
    rows = rows.map(Pipeline("image", *steps, layout=layout))
    (batch,) = fl.DataLoader(rows, len(values), collate_fn=list, num_workers=0)
    return [row["image"] for row in batch]


def same(one, other):
    assert (one.shape, one.dtype) == (other.shape, other.dtype)
    np.testing.assert_array_equal(one, other)


def distance(one, other):
    assert one.shape == other.shape
    return np.abs(one.astype(float) - other).mean()
