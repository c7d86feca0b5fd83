"""DINO's views: two wide ones and eight near ones of each photo, each with its own colours and blur."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import photos, recipes
from benchmarks.limits import shared_out
from benchmarks.workload import Epochs, Limit, Workload

BATCH_SIZE, NEAR = 32, 8
JITTER, KERNEL, SIGMA = (0.4, 0.4, 0.2, 0.1), 9, (0.1, 2.0)
# Each view's size and share of the area, and its chances of blur and of solarizing.
VIEWS = {"first": (224, (0.4, 1), 1, 0), "second": (224, (0.4, 1), 0.1, 0.2), "near": (96, (0.05, 0.4), 0.5, 0)}


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline import image

    views = {name: _steps(image, image.RandomFlip(), *view) for name, view in VIEWS.items()}
    steps = image.Decode(), image.Views(**views | {"near": (NEAR, views["near"])}), recipes.our_normalize()
    rows = fl.read(folder, fl.ImageFolder()).with_index("row").map(image.Pipeline("image", *steps, layout="CHW"))
    loader = fl.DataLoader(rows, BATCH_SIZE, shuffle=True)
    return lambda epoch: loader


def with_torchvision(folder: Path, read: recipes.Reader) -> Epochs:
    from torchvision.transforms import v2

    last = v2.ToImage(), *recipes.torchvision_normalize()
    views = {name: v2.Compose([*_steps(v2, v2.RandomHorizontalFlip(), *view), *last]) for name, view in VIEWS.items()}
    return recipes.torch_epochs(folder, read, partial(_views, views), BATCH_SIZE)


def _steps(library, flip, size, scale, blur, solarize):
    """feedline and torchvision spell them alike."""
    return [
        library.RandomResizedCrop(size, scale),
        flip,
        library.RandomApply([library.ColorJitter(*JITTER)], 0.8),
        library.RandomGrayscale(0.2),
        library.RandomApply([library.GaussianBlur(KERNEL, SIGMA)], blur),
        *([library.RandomSolarize(128, solarize)] if solarize else []),
    ]


def with_albumentations(folder: Path) -> Epochs:
    import albumentations as A

    def view(size, scale, blur, solarize):
        steps = [
            A.RandomResizedCrop((size, size), scale),
            A.HorizontalFlip(),
            A.ColorJitter(*JITTER, p=0.8),
            A.ToGray(p=0.2),
            A.GaussianBlur((KERNEL, KERNEL), SIGMA, p=blur),
            *([A.Solarize((0.5, 0.5), p=solarize)] if solarize else []),
        ]
        augment = A.Compose([*steps, A.Normalize(recipes.MEAN, recipes.STD), A.ToTensorV2()])
        return lambda image: augment(image=image)["image"]

    views = {name: view(*settings) for name, settings in VIEWS.items()}
    return recipes.torch_epochs(folder, recipes.by_opencv, partial(_views, views), BATCH_SIZE)


def _views(views, image):
    import torch

    near = torch.stack([views["near"](image) for _ in range(NEAR)])
    return {"first": views["first"](image), "second": views["second"](image), "near": near}


def decode_and_write(folder: Path) -> list[Callable[[], None]]:
    import simplejpeg

    def run(files):
        for number, data in enumerate(files):
            simplejpeg.decode_jpeg(data)
            batch[number % BATCH_SIZE] = 1

    values = 3 * sum(view[0] ** 2 * (NEAR if name == "near" else 1) for name, view in VIEWS.items())
    batch = np.empty((BATCH_SIZE, values), np.float32)
    return shared_out(run, [Path(path).read_bytes() for path, _ in photos.listed(folder)])


def viewed_rows(batch: dict[str, np.ndarray]) -> Iterable[bytes]:
    """The draws differ, so what must agree is the rows, their labels, and each view's shape and scale."""
    same = [(batch[name].shape[1:], recipes.looks_normalised(batch[name])) for name in VIEWS]
    return (repr((same, *row)).encode() for row in zip(batch["row"].tolist(), batch["label"].tolist(), strict=True))


WORKLOAD = Workload(
    summary="384 JPEGs, each as 2 views of 224 and 8 of 96, with jitter, grayscale, blur and solarize; batch 32",
    write=partial(photos.write, count=384),
    feedline=with_feedline,
    peers={
        "torchvision on Pillow": partial(with_torchvision, read=recipes.by_pillow),
        "torchvision on tensors": partial(with_torchvision, read=recipes.by_torchvision),
        "Albumentations": with_albumentations,
    },
    limit=Limit("decoding the photos from memory, and filling the views' floats", decode_and_write),
    rows=viewed_rows,
    target=5,
)
