"""Training steps of torchvision's Faster R-CNN, from random weights, on COCO's files.

python examples/detection.py [ANNOTATIONS.json IMAGES]

With no arguments, pictures of rectangles are made up, with some that hold none.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

import feedline as fl
from feedline.image import Decode, Normalize, Pipeline, RandomFlip, RandomShortestSize

SHORTER, LONGER = (96, 112, 128), 160  # for real training, range(480, 801, 32) and 1333


def batches(rows: fl.Dataset) -> fl.DataLoader:
    steps = Pipeline(
        "image",
        Decode(),
        RandomShortestSize(SHORTER, LONGER),
        RandomFlip(),
        Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]),
        layout="CHW",
        boxes="boxes",
        box_labels=["labels", "iscrowd"],
        annotated="stored",
    )
    # Padding goes below and to the right, so the boxes stay where they are. They come as a Ragged.
    pad = {"image": fl.Pad(0, axis=(-2, -1), multiple_of=32)}
    kept = rows.map(steps).keep("image", "boxes", "labels", "iscrowd")
    return fl.DataLoader(kept, 4, shuffle=True, seed=0, pad=pad, output="torch")


def train(annotations: Path, images: Path) -> list[float]:
    rows = fl.read(annotations, fl.COCO(images))
    torch.manual_seed(0)
    model = fasterrcnn_mobilenet_v3_large_fpn(
        weights_backbone=None,
        num_classes=len(rows.classes["labels"]),
        image_mean=[0, 0, 0],  # the batch is normalised already
        image_std=[1, 1, 1],
        box_batch_size_per_image=32,
    )
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9), []
    for batch in batches(rows):
        each = zip(batch["boxes"], batch["labels"], batch["iscrowd"], strict=True)
        targets = [{"boxes": boxes[crowd == 0], "labels": labels[crowd == 0]} for boxes, labels, crowd in each]
        size = batch["image"].shape[-2:]  # asked for the size that the batch has, the model does not resize it again
        model.transform.min_size, model.transform.max_size = [min(size)], max(size)
        loss = sum(model(list(batch["image"]), targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(f"images {tuple(batch['image'].shape)}, boxes {batch['boxes'].lengths.tolist()}, loss {losses[-1]:.2f}")
    return losses


def make_up(folder: Path) -> None:
    rng, colours = np.random.default_rng(0), {1: "red", 2: "blue"}
    images, annotations = [], []
    for number in range(12):
        width, height = rng.integers(150, 240, 2).tolist()
        photo = Image.new("RGB", (width, height), "grey")
        for label in list(colours)[: number % 3]:
            x, y, wide, tall = rng.integers([75 * label - 75, 0, 30, 30], [75 * label - 60, 70, 60, 80]).tolist()
            ImageDraw.Draw(photo).rectangle((x, y, x + wide - 1, y + tall - 1), colours[label])
            annotations.append({"image_id": number, "category_id": label, "bbox": [x, y, wide, tall]})
        photo.save(folder / f"{number}.jpg", subsampling=0)  # or the colours would bleed beyond the boxes
        images.append({"id": number, "file_name": f"{number}.jpg", "height": height, "width": width})
    categories = [{"id": label, "name": name} for label, name in colours.items()]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(document))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        losses = train(Path(sys.argv[1]), Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            make_up(Path(scratch))
            losses = train(Path(scratch, "instances.json"), Path(scratch))
