"""What the workloads of whole image recipes share: the peers' three ways to read a photo, and their loader."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.photos import listed
from benchmarks.workload import Epochs

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Reader = Callable[[str], Any]


def our_normalize() -> Any:
    from feedline.image import Normalize

    return Normalize(np.multiply(MEAN, 255), np.multiply(STD, 255))


def torchvision_normalize() -> list[Any]:
    import torch
    from torchvision.transforms import v2

    return [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True), v2.ToPureTensor()]


def by_pillow(path: str) -> Any:
    from PIL import Image

    image = Image.open(path)
    return image if image.mode == "RGB" else image.convert("RGB")


def by_torchvision(path: str) -> Any:
    from torchvision.io import decode_image

    return decode_image(path, mode="RGB")


def by_opencv(path: str) -> Any:
    import cv2

    cv2.setNumThreads(0)  # as Albumentations advises inside workers
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def torch_epochs(
    folder: Path, read: Reader, augment: Callable[[Any], dict[str, Any]], batch_size: int, collate: Any = None
) -> Epochs:
    """A row has what `augment` makes of a photo, its label and its number."""

    def load(number, path, label):
        return {**augment(read(path)), "label": label, "row": number}

    return on_workers([(number, *file) for number, file in enumerate(listed(folder))], load, batch_size, collate)


def on_workers(files: list[tuple], load: Callable[..., dict[str, Any]], batch_size: int, collate: Any = None) -> Epochs:
    """PyTorch's loader with a worker a core, whose rows are `load(*file)`."""
    import torch

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            return load(*files[index])

    loader = torch.utils.data.DataLoader(
        Rows(), batch_size, True, num_workers=os.cpu_count(), collate_fn=collate, persistent_workers=True
    )
    return lambda epoch: loader


def looks_normalised(images: np.ndarray) -> bool:
    """The values lie between black and white after `Normalize`, on both sides of the mean."""
    sample = images[..., ::4, ::4]
    return bool(-2.12 < sample.min() < -0.5 and 0.5 < sample.max() < 2.65)
