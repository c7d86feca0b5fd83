"""ImageNet's usual augmentation, antialiased as in torchvision."""

from functools import partial

from benchmarks import photos
from benchmarks.workload import Workload

WORKLOAD = Workload(
    summary="the jpeg workload with antialiasing",
    write=photos.write,
    feedline=partial(photos.with_feedline, antialias=True),
    peers={"torch with Pillow": photos.with_torch, "tf.data": partial(photos.with_tf_data, antialias=True)},
    limit=photos.DECODING,
    rows=photos.tinted_rows,
    target=3.5,
)
