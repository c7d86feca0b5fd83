"""Photos with palette masks, as in Pascal VOC, under large-scale jitter."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import photos, recipes
from benchmarks.limits import shared_out
from benchmarks.workload import Epochs, Limit, Workload

COUNT, SIZE, BATCH_SIZE = 320, 512, 16
SCALES, JITTER, IGNORED = (0.5, 2.0), (0.4, 0.4, 0.4, 0.1), 255


def write(folder: Path) -> None:
    """Each photo gets bright shapes of its own class. Its mask marks them, with an outline to ignore."""
    from PIL import Image, ImageDraw

    photos.write(folder, COUNT)
    rng = np.random.default_rng(1)
    palette = rng.bytes(768)
    for path, _, label in _listed(folder):
        with Image.open(path) as photo:
            pixels, mask = np.array(photo), Image.new("P", photo.size)
        turn = np.linspace(0, 2 * np.pi, 40, endpoint=False)
        for _ in range(3):
            outline = rng.uniform(50, 100) * rng.uniform(0.85, 1.15, 40) * [np.cos(turn), np.sin(turn)]
            corners = outline.T + rng.uniform(0.2, 0.8, 2) * mask.size
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), label + 1, IGNORED, 3)
        mask.putpalette(palette)
        mask.save(Path(path).with_suffix(".png"))
        brighter = np.where(np.asarray(mask)[..., None] > 0, 35, -35)
        Image.fromarray((pixels + brighter).clip(0, 255).astype(np.uint8)).save(path, quality=90)


def aligned_rows(batch: dict[str, np.ndarray]) -> Iterable[bytes]:
    """The draws differ, so the shapes must agree, and each mask must hold its own class and lie on the shapes."""
    for image, mask, label in zip(batch["image"], batch["mask"], batch["label"].tolist(), strict=True):
        light, classes = image[:, ::4, ::4].mean(axis=0), mask[::4, ::4]
        shapes, ground = light[classes == label + 1], light[classes == 0]
        aligned = min(len(shapes), len(ground)) < 200 or bool(shapes.mean() > ground.mean() + 0.1)
        known = bool(np.isin(classes, [0, label + 1, IGNORED]).all())
        normalised = bool(-2.2 < light.min() < light.max() < 2.7)
        yield repr((image.shape, mask.shape, label, aligned, known, normalised)).encode()


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline.image import ColorJitter, Decode, Pipeline, RandomCrop, RandomFlip, ScaleJitter

    steps = Pipeline(
        "image",
        Decode(),
        ScaleJitter((SIZE, SIZE), SCALES),
        RandomCrop(SIZE, pad_if_needed=True),
        RandomFlip(),
        ColorJitter(*JITTER),
        recipes.our_normalize(),
        layout="CHW",
        masks="mask",
    )
    images, masks, labels = map(list, zip(*_listed(folder), strict=True))
    rows = fl.as_dataset({"image": images, "mask": masks, "label": labels})
    loader = fl.DataLoader(rows.map(steps), BATCH_SIZE, shuffle=True)
    return lambda epoch: loader


def with_torchvision(folder: Path, tensors: bool) -> Epochs:
    """In uint8 until the end, as its documentation advises."""
    from PIL import Image
    from torchvision import io, tv_tensors
    from torchvision.transforms import v2

    steps = v2.Compose(
        [
            v2.ScaleJitter((SIZE, SIZE), SCALES),
            v2.RandomCrop(SIZE, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED, "others": 0}),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(*JITTER),
            v2.ToImage(),
            *recipes.torchvision_normalize(),
        ]
    )

    def load(photo, mask, label):
        if tensors:
            image, mask = steps(tv_tensors.Image(io.decode_image(photo)), tv_tensors.Mask(io.decode_image(mask)))
        else:
            image, mask = steps(Image.open(photo), tv_tensors.Mask(Image.open(mask)))
        return {"image": image, "mask": mask[0], "label": label}

    return recipes.on_workers(_listed(folder), load, BATCH_SIZE)


def with_albumentations(folder: Path) -> Epochs:
    """OpenCV decodes the photo, on one thread a worker. It cannot give a palette's numbers, so Pillow reads those."""
    import albumentations
    from PIL import Image

    steps = albumentations.Compose(
        [
            albumentations.LongestMaxSize(list(range(int(SIZE * SCALES[0]), int(SIZE * SCALES[1])))),
            albumentations.RandomCrop(SIZE, SIZE, pad_if_needed=True, pad_position="random", fill_mask=IGNORED),
            albumentations.HorizontalFlip(),
            albumentations.ColorJitter(*JITTER, p=1),
            albumentations.Normalize(recipes.MEAN, recipes.STD),
            albumentations.ToTensorV2(),
        ]
    )

    def load(photo, mask, label):
        made = steps(image=recipes.by_opencv(photo), mask=np.asarray(Image.open(mask)))
        return {**made, "label": label}

    return recipes.on_workers(_listed(folder), load, BATCH_SIZE)


def decode_and_write(folder: Path) -> list[Callable[[], None]]:
    from feedline.formats.images.header import header
    from feedline.image import encoded

    def run(pairs):
        room, out = np.empty(1 << 20, np.uint8), np.empty((BATCH_SIZE, 13 * SIZE * SIZE), np.uint8)
        for number, pair in enumerate(pairs):
            for (data, found), mode in zip(pair, ("RGB", "P"), strict=True):
                encoded.decode(data, found, mode, (0, 0, found.height, found.width), room, 1)
            out[number % BATCH_SIZE] = 1

    contents = [[Path(path).read_bytes() for path in row[:2]] for row in _listed(folder)]
    return shared_out(run, [[(data, header(data)) for data in pair] for pair in contents])


def _listed(folder: Path) -> list[tuple[str, str, int]]:
    return [(path, str(Path(path).with_suffix(".png")), label) for path, label in photos.listed(folder)]


WORKLOAD = Workload(
    summary=f"{COUNT} JPEGs of about 500 x 375 with palette masks; ScaleJitter, crop to 512, flip, ColorJitter, "
    "Normalize; float32, batch 16",
    write=write,
    feedline=with_feedline,
    peers={
        "torchvision on Pillow": partial(with_torchvision, tensors=False),
        "torchvision on tensors": partial(with_torchvision, tensors=True),
        "Albumentations": with_albumentations,
    },
    limit=Limit("decoding both files from memory, and filling the batch", decode_and_write),
    rows=aligned_rows,
    target=2.5,
)
