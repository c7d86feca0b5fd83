"""examples/detection.py, which needs torchvision."""

import runpy
from pathlib import Path

import numpy as np

import feedline as fl


def test_a_detector_takes_steps_on_batches_whose_boxes_lie_on_their_shapes(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/detection.py"))
    example["make_up"](tmp_path)
    losses = example["train"](tmp_path / "instances.json", tmp_path)
    assert len(losses) == 3
    assert np.isfinite(losses).all()
    counts = []
    for batch in example["batches"](fl.read(tmp_path / "instances.json", fl.COCO(tmp_path))):
        counts += batch["boxes"].lengths.tolist()
        for image, boxes, labels in zip(batch["image"], batch["boxes"], batch["labels"], strict=True):
            for box, label in zip(boxes, labels.tolist(), strict=True):
                y, x = np.nonzero(image[{1: 0, 2: 2}[label]].numpy() > 1.3)
                np.testing.assert_allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1)
    assert sorted(counts) == [0] * 4 + [1] * 4 + [2] * 4
