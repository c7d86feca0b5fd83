"""Batches of images from a train and a validation folder of TFRecords, and a picture of one batch.

python examples/images.py [FOLDER] [--picture batch.png]

FOLDER has train/*.tfrecord and valid/*.tfrecord. Each record holds a `label`, and either the bare pixels of an `image`
with its `height`, `width` and `depth`, or the `path` of an image file. With no folder, both kinds are made up.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import feedline as fl
from feedline.image import CropOrPad, Decode, DecodeRaw, Normalize, Pipeline, show


def load(folder: Path, mode: str) -> fl.DataLoader:
    records = fl.read(folder / mode / "*.tfrecord")
    if "path" in records.columns:
        # A TFRecord holds all strings as bytes, and Decode opens a str.
        records, decode = records.cast({"path": str}).rename({"path": "image"}), Decode()
    else:
        decode = DecodeRaw(("height", "width", "depth"))
    images = records.map(Pipeline("image", decode, Normalize(118, 85), CropOrPad(200, 300)))
    return fl.DataLoader(images.keep("image", "label").cast({"label": "int32"}), 16, shuffle=mode == "train")


def report(folder: Path, picture: Path) -> None:
    for mode in "train", "valid":
        loader = load(folder, mode)
        total = sum(batch["image"].mean(axis=(1, 2, 3)).sum() for batch in loader)
        batch = next(iter(loader))
        shape = f"{batch['image'].dtype} {batch['image'].shape}"
        print(f"{mode}: {len(loader)} batches such as {shape}, whose images' means add up to {total:.3f}")
        if mode == "train":
            show(batch["image"], batch["label"], picture)
    print(f"saved {picture}")


def make_up(folder: Path) -> None:
    """Shapes with as many corners as their label, in folder/pixels and in folder/paths."""
    rng = np.random.default_rng(0)
    for mode, count in ("train", 48), ("valid", 20):
        pixels, paths = [], []
        for number in range(count):
            height, width, label = rng.integers([150, 220, 3], [260, 360, 7]).tolist()
            image = Image.new("RGB", (width, height), tuple(rng.integers(170, 256, 3).tolist()))
            colour = tuple(rng.integers(0, 140, 3).tolist())
            ImageDraw.Draw(image).regular_polygon((width // 2, height // 2, 65), label, fill=colour)
            path = folder / f"{mode}-{number}.png"
            image.save(path)
            pixels.append({"image": image.tobytes(), "height": height, "width": width, "depth": 3, "label": label})
            paths.append({"path": str(path), "label": label})
        for kind, rows in ("pixels", pixels), ("paths", paths):
            fl.write(fl.as_dataset(rows), folder / kind / mode / "shapes.tfrecord")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--picture", type=Path, default="batch.png")
    arguments = parser.parse_args()
    if arguments.folder:
        report(arguments.folder, arguments.picture)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            make_up(Path(scratch))
            for kind in "pixels", "paths":
                print(f"records of {kind}")
                report(Path(scratch, kind), arguments.picture)
