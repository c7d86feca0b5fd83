"""ImageNet's usual augmentation, without antialiasing."""

from functools import partial

from benchmarks import photos
from benchmarks.workload import Workload

WORKLOAD = Workload(
    summary="2,000 JPEGs of about 500 x 375 in class folders; random resized crop to 224, flip; uint8, batch 64",
    write=photos.write,
    feedline=partial(photos.with_feedline, antialias=False),
    peers={
        "tf.data": partial(photos.with_tf_data, antialias=False),
        "SPDL": photos.with_spdl,
        "SPDL with OpenCV": photos.with_spdl_and_opencv,
    },
    limit=photos.DECODING,
    rows=photos.tinted_rows,
    target=2,
)
