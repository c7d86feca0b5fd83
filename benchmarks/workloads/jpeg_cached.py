"""The later epochs of ImageNet's usual augmentation, where each side has decoded the images once into memory."""

from functools import partial

from benchmarks import photos
from benchmarks.workload import Workload

WORKLOAD = Workload(
    summary="the jpeg workload from images that were decoded once, and cached in memory",
    write=photos.write,
    feedline=partial(photos.with_feedline, antialias=False, cached=True),
    peers={
        "tf.data": partial(photos.with_tf_data, antialias=False, cached=True),
        "torch with Pillow": partial(photos.with_torch, cached=True),
    },
    limit=photos.COPYING,
    rows=photos.tinted_rows,
)
