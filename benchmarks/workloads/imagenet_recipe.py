"""The whole recipe that ImageNet's classifiers are trained with."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import photos, recipes
from benchmarks.photos import BATCH_SIZE, SIZE
from benchmarks.workload import Epochs, Workload

CLASSES, ERASING = 1000, 0.25


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline.image import Decode, MixUpCutMix, Pipeline, RandAugment, RandomErasing, RandomFlip, RandomResizedCrop

    steps = RandomResizedCrop(SIZE), RandomFlip(), RandAugment(), recipes.our_normalize(), RandomErasing(ERASING)
    rows = fl.read(folder, fl.ImageFolder()).with_index("row").map(Pipeline("image", Decode(), *steps, layout="CHW"))
    loader = fl.DataLoader(rows, BATCH_SIZE, shuffle=True, batch_fn=MixUpCutMix("image", "label", num_classes=CLASSES))
    return lambda epoch: loader


def with_torchvision(folder: Path, read: recipes.Reader) -> Epochs:
    from torchvision.transforms import v2

    steps = v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), v2.RandAugment(), v2.ToImage()
    augment = v2.Compose([*steps, *recipes.torchvision_normalize(), v2.RandomErasing(ERASING, inplace=True)])
    return recipes.torch_epochs(folder, read, lambda image: {"image": augment(image)}, BATCH_SIZE, _mixing())


def with_albumentations(folder: Path) -> Epochs:
    """It has no RandAugment, so it draws twice from its own 14 such operations. It mixes by torchvision."""
    import albumentations as A
    import cv2

    def operation():
        moves = [{"shear": {"x": (-5, 5), "y": 0}}, {"shear": {"x": 0, "y": (-5, 5)}}, {"rotate": (-9, 9)}]
        moves += [{"translate_px": {"x": (-30, 30), "y": 0}}, {"translate_px": {"x": 0, "y": (-30, 30)}}]
        colours = [
            A.RandomBrightnessContrast(0.27, 0, p=1),
            A.RandomBrightnessContrast(0, 0.27, p=1),
            A.ColorJitter(0, 0, 0.27, 0, p=1),
            A.Sharpen(p=1),
            A.Posterize(7, p=1),
            A.Solarize((0.7, 0.7), p=1),
            A.AutoContrast(method="pil", p=1),
            A.Equalize(p=1),
        ]
        warps = [A.Affine(**move, interpolation=cv2.INTER_NEAREST, p=1) for move in moves]
        return A.OneOf([A.NoOp(p=1), *warps, *colours], p=1)

    steps = A.RandomResizedCrop((SIZE, SIZE)), A.HorizontalFlip(), operation(), operation()
    augment = A.Compose([*steps, A.Normalize(recipes.MEAN, recipes.STD), A.Erasing(p=ERASING), A.ToTensorV2()])
    return recipes.torch_epochs(folder, recipes.by_opencv, lambda image: augment(image=image), BATCH_SIZE, _mixing())


def _mixing() -> Any:
    """A `collate_fn`, so that the workers mix, as torchvision advises."""
    from torch.utils.data import default_collate
    from torchvision.transforms import v2

    mix = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=CLASSES), v2.CutMix(alpha=1.0, num_classes=CLASSES)])

    def collate(rows):
        batch = default_collate(rows)
        batch["image"], batch["label"] = mix(batch["image"], batch["label"])
        return batch

    return collate


def mixed_rows(batch: dict[str, np.ndarray]) -> Iterable[bytes]:
    """The draws differ, so what must agree is the rows, the shapes, the scale of the pixels and the labels' sums."""
    labels = batch["label"]
    same = batch["image"].shape[1:], labels.shape[1:], recipes.looks_normalised(batch["image"])
    own = labels[:, : photos.CLASSES].sum(axis=1, dtype=np.float64).round(3).tolist()
    return (repr((same, *row)).encode() for row in zip(batch["row"].tolist(), own, strict=True))


WORKLOAD = Workload(
    summary="1,280 JPEGs: random resized crop to 224, flip, RandAugment, Normalize, erasing, MixUp or CutMix; batch 64",
    write=partial(photos.write, count=1280),
    feedline=with_feedline,
    peers={
        "torchvision on Pillow": partial(with_torchvision, read=recipes.by_pillow),
        "torchvision on tensors": partial(with_torchvision, read=recipes.by_torchvision),
        "Albumentations": with_albumentations,
    },
    limit=photos.DECODING,
    rows=mixed_rows,
    target=3,
)
