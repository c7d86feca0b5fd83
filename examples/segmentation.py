"""Train a small network to give each pixel a class, on photos with palette masks.

python examples/segmentation.py [FOLDER]

FOLDER has NAME.jpg with NAME.png beside it, whose palette numbers are the classes, and 255 where a pixel has none, as
in Pascal VOC. With no folder, pictures of shapes are made up.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

import feedline as fl
from feedline.image import ColorJitter, Decode, Normalize, Pipeline, RandomCrop, RandomFlip, ScaleJitter

SIZE, CLASSES, IGNORED = 48, 21, 255


def train(folder: Path, epochs: int = 12) -> float:
    """Returns the share of pixels that it gets right."""
    photos = sorted(folder.glob("*.jpg"))
    pairs = fl.as_dataset({"image": photos, "mask": [photo.with_suffix(".png") for photo in photos]})
    valid, training = pairs.split([0.25, 0.75], seed=0)
    augment = ScaleJitter((SIZE, SIZE), (0.8, 2)), RandomCrop(SIZE, pad_if_needed=True), RandomFlip(), ColorJitter(0.2)

    def prepared(rows: fl.Dataset, *steps) -> fl.Dataset:
        return rows.map(Pipeline("image", Decode(), *steps, Normalize(118, 60), layout="CHW", masks="mask"))

    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 16, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(16, CLASSES, 1)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    loader = fl.DataLoader(prepared(training, *augment), 8, shuffle=True, seed=0, output="torch")
    for _ in range(epochs):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["mask"].long(), ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    # Whole photos are scored, so a batch is padded to its largest.
    pad = {"image": fl.Pad(0, axis=(-2, -1)), "mask": fl.Pad(IGNORED, axis=(-2, -1))}
    right = counted = 0
    with torch.no_grad():
        for batch in fl.DataLoader(prepared(valid), 4, pad=pad, output="torch"):
            right += int((model(batch["image"]).argmax(dim=1) == batch["mask"]).sum())
            counted += int((batch["mask"] != IGNORED).sum())
    print(f"{right / counted:.1%} of the pixels of {len(valid)} other photos are right")
    return right / counted


def make_up(folder: Path) -> None:
    """A red and a blue disc on grey, which are the classes 1 and 2."""
    rng = np.random.default_rng(0)
    for number in range(48):
        size = tuple(rng.integers(56, 80, 2).tolist())
        photo, mask = Image.new("RGB", size, "grey"), Image.new("P", size)
        mask.putpalette(bytes(range(256)) * 3)
        for label, colour in enumerate(["firebrick", "royalblue"], 1):
            x, y = rng.integers(0, 30, 2).tolist()
            ImageDraw.Draw(photo).ellipse((x, y, x + 32, y + 32), colour)
            ImageDraw.Draw(mask).ellipse((x, y, x + 32, y + 32), label, outline=IGNORED)
        photo.save(folder / f"{number}.jpg")
        mask.save(folder / f"{number}.png")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        accuracy = train(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            make_up(Path(scratch))
            accuracy = train(Path(scratch))
