"""Photos as a phone saves them, made small for a classifier. Nearly all the work is reading their compressed data."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from benchmarks import photos
from benchmarks.limits import shared_out
from benchmarks.workload import Epochs, Limit, Workload

HEIGHT, WIDTH, COPIES = 3024, 4032, 8
SHORTER, SIZE, BATCH_SIZE = 256, 224, 8
ORIENTATION, PORTRAIT = 0x0112, 6


def write(folder: Path) -> None:
    """One picture a class, in several files. Its quarters differ in brightness, and every third was taken upright."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for label in range(photos.CLASSES):
        pixels = photos.picture(rng, HEIGHT, WIDTH, label)
        pixels.reshape(2, HEIGHT // 2, 2, WIDTH // 2, 3)[...] += 12 * rng.permutation(4).reshape(2, 1, 2, 1, 1) - 18
        exif = Image.Exif()
        exif[ORIENTATION] = 1 if label % 3 else PORTRAIT
        first = folder / str(label) / "0.jpg"
        first.parent.mkdir()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(first, quality=90, exif=exif)
        for number in range(1, COPIES):
            shutil.copy(first, first.with_stem(str(number)))


def upright_rows(batch: dict[str, np.ndarray]) -> Iterable[bytes]:
    """Filters differ by a few levels, so what must agree is the tint, and the order of the quarters by brightness."""
    quarters = batch["image"].reshape(-1, 2, SIZE // 2, 2, SIZE // 2 * 3).mean(axis=(2, 4)).reshape(-1, 4).argsort()
    return (row + order.tobytes() for row, order in zip(photos.tinted_rows(batch), quarters, strict=True))


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline.image import CenterCrop, Decode, Pipeline, Resize

    steps = Pipeline("image", Decode(reduce=True), Resize(SHORTER), CenterCrop(SIZE))
    loader = fl.DataLoader(fl.read(folder, fl.ImageFolder()).map(steps), BATCH_SIZE, shuffle=True)
    return lambda epoch: loader


def with_pillow(folder: Path) -> Epochs:
    """`draft` decodes at an eighth. It resizes only the middle, and turns the small result."""
    from PIL import Image, ImageOps

    def load(path):
        image = Image.open(path)
        image.draft("RGB", (SHORTER, SHORTER))
        side = min(image.size) * SIZE / SHORTER
        left, top = (image.width - side) / 2, (image.height - side) / 2
        small = image.resize((SIZE, SIZE), Image.BILINEAR, (left, top, left + side, top + side))
        return np.array(ImageOps.exif_transpose(small))

    return photos.torch_epochs(folder, load, BATCH_SIZE)


def with_torchvision(folder: Path) -> Epochs:
    """Its decoder has no reduced mode."""
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps = v2.Compose([v2.Resize(SHORTER), v2.CenterCrop(SIZE)])
    return photos.torch_epochs(
        folder, lambda path: steps(decode_image(path, apply_exif_orientation=True)).permute(1, 2, 0), BATCH_SIZE
    )


def with_albumentations(folder: Path) -> Epochs:
    """OpenCV is told to decode at an eighth, which suits these files."""
    import albumentations
    import cv2

    cv2.setNumThreads(0)
    steps = albumentations.Compose(
        [albumentations.SmallestMaxSize(SHORTER, interpolation=cv2.INTER_AREA), albumentations.CenterCrop(SIZE, SIZE)]
    )

    def load(path):
        return steps(image=cv2.cvtColor(cv2.imread(path, cv2.IMREAD_REDUCED_COLOR_8), cv2.COLOR_BGR2RGB))["image"]

    return photos.torch_epochs(folder, load, BATCH_SIZE)


def decode_eighths(folder: Path) -> list[Callable[[], None]]:
    from feedline.image.jpeg import decode_window

    def run(contents):
        out = np.empty((HEIGHT // 8, WIDTH // 8, 3), np.uint8)
        for data in contents:
            assert decode_window(data, (0, 0, *out.shape[:2]), out, eighth=True)

    return shared_out(run, [path.read_bytes() for path in folder.glob("*/*.jpg")])


WORKLOAD = Workload(
    summary="80 JPEGs of 12 megapixels, some turned by EXIF; resize to 256, the middle 224; uint8, batch 8",
    write=write,
    feedline=with_feedline,
    peers={
        "torch with Pillow's draft": with_pillow,
        "torchvision": with_torchvision,
        "Albumentations": with_albumentations,
    },
    limit=Limit("decoding at an eighth, from memory", decode_eighths),
    rows=upright_rows,
    target=1.2,
)
