"""Captioned images in aspect-ratio buckets, as diffusion models are trained, on a stream that resumes exactly.

python examples/aspect_buckets.py shards/

The folder has WebDataset shards. Each sample has an image, a `.txt` caption, and a `.json` with `height` and `width`.
"""

import json
import math
import sys
from itertools import islice

import feedline as fl
from feedline.image import Decode, Normalize, Pipeline, RandomCrop, Resize

SIZES = [(128, 128), (96, 160), (160, 96), (80, 208), (208, 80)]  # of about equal areas
SIZE = ("height", "width")
COLUMNS = {"image": "jpg;jpeg;png", "caption": ("txt", str), "meta": ("json", object)}


def with_bucket(row):
    ratio = row["meta"]["height"] / row["meta"]["width"]
    height, width = min(SIZES, key=lambda size: abs(math.log(size[0] / size[1] / ratio)))
    return {"image": row["image"], "caption": row["caption"], "height": height, "width": width}


def make_loader():
    # The map comes before the Pipeline, so the loader learns each row's group without decoding its image.
    steps = Decode(), Resize(SIZE, cover=True), RandomCrop(SIZE), Normalize(127.5, 127.5)
    rows = fl.stream(sys.argv[1], fl.Tar(columns=COLUMNS)).map(with_bucket).map(Pipeline("image", *steps, layout="CHW"))
    return fl.DataLoader(rows, 8, shuffle=True, group_by=SIZE, shuffle_buffer=1000, steps=12, shard_by="files")


def show(step, batch):
    print(f"step {step}: {batch['image'].shape}, {batch['caption'][0]!r}")


with make_loader() as loader:
    for batch in islice(loader, 5):
        show(loader.step, batch)
    checkpoint = json.dumps(loader.state_dict())  # on several ranks, give shard="auto" and gather_state=True

with make_loader() as loader:
    loader.load_state_dict(json.loads(checkpoint))
    for step, batch in enumerate(loader, loader.step + 1):
        show(step, batch)
