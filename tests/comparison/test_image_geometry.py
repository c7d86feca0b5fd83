"""The steps that flip, warp and scale, beside torchvision v2: images, masks and boxes, and the draws' distributions."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import feedline as fl
from feedline import image as steps
from tests.comparison.photos import RESAMPLED, assert_near, assert_same_distribution, assorted

BILINEAR = {"interpolation": InterpolationMode.BILINEAR}
# Ranges of one value fix the draw.
FIXED = [
    ("RandomVerticalFlip", {"p": 1}),
    ("RandomRotation", {"degrees": (17, 17)}),
    ("RandomRotation", {"degrees": (-123, -123), "fill": 99, **BILINEAR}),
    ("RandomRotation", {"degrees": (31, 31), "fill": None, **BILINEAR}),
    ("RandomRotation", {"degrees": (40, 40), "expand": True}),
    ("RandomRotation", {"degrees": (270, 270), "expand": True, **BILINEAR}),
    ("RandomRotation", {"degrees": (12, 12), "center": (3, 20)}),
    ("RandomAffine", {"degrees": (21, 21), "scale": (1.3, 1.3), "shear": (11, 11, -7, -7)}),
    ("RandomAffine", {"degrees": (-70, -70), "scale": (0.6, 0.6), "shear": (25, 25), "fill": 200, **BILINEAR}),
    ("RandomAffine", {"degrees": (5, 5), "scale": (0.9, 0.9), "center": (40, 7), **BILINEAR}),
    ("ScaleJitter", {"target_size": (300, 300), "scale_range": (1, 1)}),
    ("ScaleJitter", {"target_size": (512, 700), "scale_range": (1.7, 1.7)}),
    ("ScaleJitter", {"target_size": (512, 400), "scale_range": (0.3, 0.3), "antialias": False}),
    ("RandomShortestSize", {"min_size": 200}),
    ("RandomShortestSize", {"min_size": [640], "max_size": 777, "interpolation": InterpolationMode.BICUBIC}),
]
RANDOM = [
    ("RandomVerticalFlip", {"p": 0.3}),
    ("RandomRotation", {"degrees": 30}),
    ("RandomRotation", {"degrees": (10, 80), "expand": True}),
    ("RandomAffine", {"degrees": 0, "translate": (0.05, 0.3)}),
    ("RandomAffine", {"degrees": 0, "scale": (0.5, 1.4)}),
    ("RandomAffine", {"degrees": 0, "shear": 25}),
    ("RandomAffine", {"degrees": (0, 40), "translate": (0.1, 0.1), "scale": (0.8, 1), "shear": (0, 10, -30, 5)}),
    ("ScaleJitter", {"target_size": (40, 90)}),
    ("RandomShortestSize", {"min_size": [20, 30, 30, 60], "max_size": 70}),
]


def pair(name, options):
    """Our step and theirs, whose ScaleJitter takes the width first."""
    theirs = {key: value[::-1] if key == "target_size" else value for key, value in options.items()}
    return getattr(steps, name)(**options), getattr(v2, name)(**theirs)


def our_rows(step, times, **row):
    named = (
        {"masks": "mask"}
        if "mask" in row
        else {"boxes": "boxes", "box_labels": "labels"}
        if row.keys() > {"image"}
        else {}
    )
    rows = fl.as_dataset(range(times)).map(lambda _: row).map(steps.Pipeline("image", *step, **named))
    (batch,) = fl.DataLoader(rows, times, seed=0, collate_fn=list, num_workers=0)
    return batch


def as_tensor(image):
    return tv_tensors.Image(torch.from_numpy(image.copy()).permute(2, 0, 1))


def as_boxes(boxes, image):
    return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[:2], clamping_mode="hard")


@pytest.mark.parametrize(("name", "options"), FIXED)
def test_images(shared, name, options):
    step, transform = pair(name, options)
    for kind, image in assorted(shared).items():
        expected = transform(as_tensor(image)).permute(1, 2, 0).numpy()
        assert_near(our_rows([step], 1, image=image)[0]["image"], expected, kind, share=RESAMPLED)


@pytest.mark.parametrize(("name", "options"), FIXED)
def test_masks(shared, name, options):
    step, _ = pair(name, options)
    # torchvision samples a resized mask at its pixels' corners, unless it is told to take their centres.
    resizes = name in ("ScaleJitter", "RandomShortestSize")
    changed = {"interpolation": InterpolationMode.NEAREST_EXACT} if resizes else {}
    changed |= {"fill": 255, "interpolation": InterpolationMode.NEAREST} if "degrees" in options else {}
    _, transform = pair(name, options | changed)
    for kind, image in assorted(shared).items():
        mask = image[..., 0] // 12
        expected = transform(tv_tensors.Mask(mask)).numpy()
        found = our_rows([step], 1, image=image, mask=mask)[0]["mask"]
        assert_near(found, expected, kind, levels=0, share=0.99 if "degrees" in options else 1)


@pytest.mark.parametrize(("name", "options"), FIXED)
def test_boxes(shared, name, options):
    step, transform = pair(name, options)
    for kind, image in assorted(shared).items():
        corners = np.sort(np.random.default_rng(0).random((30, 2, 2)), axis=1) * image.shape[1::-1]
        boxes = corners.reshape(-1, 4).astype(np.float32)
        expected = transform(as_tensor(image), as_boxes(boxes, image))[1].numpy()
        kept = np.flatnonzero((expected[:, 2:] > expected[:, :2]).all(axis=1))
        (row,) = our_rows([step], 1, image=image, boxes=boxes, labels=np.arange(30))
        assert row["labels"].tolist() == kept.tolist(), kind
        # When it expands, torchvision puts the boxes against the corner, but the picture in the middle.
        slack = 1 if options.get("expand") else 0.01
        np.testing.assert_allclose(row["boxes"], expected[kept], atol=slack, err_msg=kind)


def test_boxes_through_a_chain_with_crops(shared):
    image = assorted(shared)["photo 1"]
    boxes = np.sort(np.random.default_rng(0).random((200, 2, 2)) * 330, axis=1).reshape(-1, 4).astype(np.float32)
    ours = steps.Resize(300), steps.CenterCrop(200), steps.RandomFlip(1), steps.RandomRotation((20, 20))
    theirs = v2.Resize(300), v2.CenterCrop(200), v2.RandomHorizontalFlip(1), v2.RandomRotation((20, 20))
    sample = {"image": as_tensor(image), "boxes": as_boxes(boxes, image), "labels": torch.arange(200)}
    for transform in theirs:
        sample = transform(sample)
        kept = (sample["boxes"][:, 2:] > sample["boxes"][:, :2]).all(dim=1)
        sample |= {
            "boxes": tv_tensors.wrap(sample["boxes"][kept], like=sample["boxes"]),
            "labels": sample["labels"][kept],
        }
    (row,) = our_rows(ours, 1, image=image, boxes=boxes, labels=np.arange(200))
    assert 20 < len(row["labels"]) < 200
    assert row["labels"].tolist() == sample["labels"].tolist()
    np.testing.assert_allclose(row["boxes"], sample["boxes"], atol=0.01)


@pytest.mark.parametrize(("name", "options"), RANDOM)
def test_distributions(name, options):
    """Where three small boxes land, and the image's size, tell all that was drawn."""
    torch.manual_seed(0)
    step, transform = pair(name, options)
    image, boxes = np.zeros((48, 64, 1), np.uint8), np.float32([[28, 18, 30, 20], [36, 20, 38, 22], [30, 28, 32, 30]])
    rows = our_rows([step], 1000, image=image, boxes=boxes, labels=np.arange(3))
    ours = [(row["image"].shape[:2], row["boxes"]) for row in rows]
    made = (transform(as_tensor(image), as_boxes(boxes, image)) for _ in range(1000))
    theirs = [(picture.shape[1:], moved.numpy()) for picture, moved in made]
    # From the first corner on, which torchvision shifts by up to a pixel when it expands.
    start = 1 if options.get("expand") else 0
    found, expected = (
        np.array(
            [
                [*size, *(moved[0, :2] * (1 - start)), *(moved - np.tile(moved[0, :2], 2)).ravel()]
                for size, moved in side
            ]
        )
        for side in (ours, theirs)
    )
    assert found.std(axis=0).max() > 0.5
    for column in range(found.shape[1]):
        assert_same_distribution(
            *((side[:, column] + 0.00037).round(2) for side in (found, expected)), f"measure {column}"
        )
