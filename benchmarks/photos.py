"""A folder of JPEGs in ten classes, with a random resized crop and a flip: the sides that workloads share."""

import math
import os
import random
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from benchmarks.limits import shared_out
from benchmarks.workload import Epochs, Limit

SIZE, BATCH_SIZE, CLASSES = 224, 64, 10
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)


def write(folder: Path, count: int = 2000) -> None:
    from PIL import Image

    rng = np.random.default_rng(0)
    for number in range(count):
        label, width, height = number % CLASSES, int(rng.integers(460, 541)), int(rng.integers(345, 406))
        pixels = picture(rng, height, width, label)
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / str(label) / f"{number}.jpg", quality=90)


def picture(rng: np.random.Generator, height: int, width: int, label: int) -> np.ndarray:
    """Noise at three scales, which compresses as photos do. Each class has a tint, which any crop keeps."""
    from PIL import Image

    pixels = np.full((height, width, 3), 100, np.float32)
    pixels[..., label % 3] += 60
    for cell, channels, strength in (32, 3, 0.2), (8, 1, 0.3), (2, 1, 0.28):
        grain = rng.integers(0, 256, (height // cell, width // cell, channels), np.uint8).squeeze()
        smooth = np.atleast_3d(Image.fromarray(grain).resize((width, height), Image.BILINEAR))
        pixels += strength * (smooth.astype(np.float32) - 128)
    return pixels


def tinted_rows(batch: dict[str, np.ndarray]) -> Iterable[bytes]:
    """Crops are random, so what must agree is each image's shape, its label, and the tint that shows its class."""
    tints = batch["image"][:, ::8, ::8].mean(axis=(1, 2)).argmax(axis=1).tolist()
    return (repr((batch["image"].shape[1:], *row)).encode() for row in zip(batch["label"].tolist(), tints, strict=True))


def with_feedline(folder: Path, antialias: bool, cached: bool = False) -> Epochs:
    import feedline as fl
    from feedline.image import Decode, Pipeline, RandomFlip, RandomResizedCrop

    rows, steps = fl.read(folder, fl.ImageFolder()), (RandomResizedCrop(SIZE, antialias=antialias), RandomFlip())
    if cached:
        rows = rows.map(Pipeline("image", Decode())).cache().map(Pipeline("image", *steps))
    else:
        rows = rows.map(Pipeline("image", Decode(), *steps))
    loader = fl.DataLoader(rows, BATCH_SIZE, shuffle=True)
    return lambda epoch: loader


def with_tf_data(folder: Path, antialias: bool, cached: bool = False) -> Epochs:
    """Unless it caches, it decodes only the crop. Its default transform is libjpeg's fast one, which is less exact."""
    import tensorflow as tf

    def box(shape):
        return tf.image.sample_distorted_bounding_box(
            shape,
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=RATIO,
            area_range=SCALE,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )[:2]

    def decode(path, label):
        return tf.io.decode_jpeg(tf.io.read_file(path), channels=3), label

    def load(source, label):
        if cached:
            image = tf.ensure_shape(tf.slice(source, *box(tf.shape(source))), (None, None, 3))
        else:
            data = tf.io.read_file(source)
            corner, size = box(tf.io.extract_jpeg_shape(data))
            image = tf.io.decode_and_crop_jpeg(data, tf.concat([corner[:2], size[:2]], 0), channels=3)
        image = tf.cast(tf.image.resize(image, (SIZE, SIZE), antialias=antialias), tf.uint8)
        return {"image": tf.image.random_flip_left_right(image), "label": label}

    paths, labels = zip(*listed(folder), strict=True)
    rows = tf.data.Dataset.from_tensor_slices((list(paths), np.array(labels, np.int64)))
    rows = (rows.map(decode, tf.data.AUTOTUNE).cache() if cached else rows).shuffle(len(paths))
    batches = rows.map(load, tf.data.AUTOTUNE, deterministic=False).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)
    return lambda epoch: batches


def with_spdl(folder: Path) -> Epochs:
    """Its threads decode, crop, scale and flip with FFmpeg. The filters cost as much again as the decoding."""
    import spdl.io

    try:
        known = spdl.io.demux_config(format="image2")  # so that it does not probe each file
    except RuntimeError as error:
        raise ModuleNotFoundError(str(error), name="FFmpeg's libraries") from None

    def load(path):
        packets = spdl.io.demux_image(path, demux_config=known)
        top, left, height, width = _box(packets.height, packets.width)
        flip = ",hflip" * (random.random() < 0.5)
        filters = f"crop={width}:{height}:{left}:{top},scale={SIZE}:{SIZE}:flags=fast_bilinear,format=rgb24{flip}"
        return spdl.io.decode_packets(packets, filter_desc=filters)

    return _spdl_epochs(folder, lambda paths: spdl.io.to_numpy(spdl.io.convert_frames(list(map(load, paths)))))


def with_spdl_and_opencv(folder: Path) -> Epochs:
    """SPDL runs any function that releases the GIL, and is fastest with no FFmpeg."""
    import cv2
    import simplejpeg

    cv2.setNumThreads(0)

    def load(paths):
        images = np.empty((len(paths), SIZE, SIZE, 3), np.uint8)
        for path, out in zip(paths, images, strict=True):
            image = simplejpeg.decode_jpeg(Path(path).read_bytes())
            top, left, height, width = _box(*image.shape[:2])
            cv2.resize(image[top : top + height, left : left + width], (SIZE, SIZE), out)
            if random.random() < 0.5:
                cv2.flip(out, 1, out)
        return images

    return _spdl_epochs(folder, load)


def _spdl_epochs(folder: Path, load: Callable[[tuple[str, ...]], np.ndarray]) -> Epochs:
    """A thread makes a whole batch, since each item that passes through the event loop costs time under the GIL."""
    from spdl.pipeline import PipelineBuilder

    def batch_of(rows):
        paths, labels = zip(*rows, strict=True)
        return {"image": load(paths), "label": np.array(labels, np.int64)}

    def epochs(epoch):
        builder = PipelineBuilder().add_source(random.sample(files, len(files))).aggregate(BATCH_SIZE)
        pipeline = builder.pipe(batch_of, concurrency=cores).add_sink(4).build(num_threads=cores)
        with pipeline.auto_stop():
            yield from pipeline

    files, cores = listed(folder), os.cpu_count()
    return epochs


def with_torch(folder: Path, cached: bool = False) -> Epochs:
    """The calls to Pillow that torchvision's transforms make. Pillow always antialiases."""
    from PIL import Image

    def load(path):
        image = decoded[path] if cached else Image.open(path)
        top, left, height, width = _box(image.height, image.width)
        image = image.crop((left, top, left + width, top + height)).resize((SIZE, SIZE), Image.BILINEAR)
        return np.array(image.transpose(Image.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image)

    decoded = {path: Image.open(path).copy() for path, _ in listed(folder) if cached}
    return torch_epochs(folder, load)


def torch_epochs(folder: Path, load: Callable[[str], object], batch_size: int = BATCH_SIZE) -> Epochs:
    """PyTorch's loader with a worker a core, which makes each path's image by `load`."""
    import torch

    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            path, label = files[index]
            return {"image": load(path), "label": label}

    files = listed(folder)
    loader = torch.utils.data.DataLoader(
        Photos(), batch_size, True, num_workers=os.cpu_count(), persistent_workers=True
    )
    return lambda epoch: loader


def decode_crops(folder: Path) -> list[Callable[[], None]]:
    from feedline.formats.images.header import header as header_of
    from feedline.image import jpeg

    def run(files):
        room = np.empty(1 << 20, np.uint8)
        for data, header in files:
            top, left, height, width = _box(header.height, header.width)
            out = np.ndarray((header.height, header.width, 3), np.uint8, room)
            assert jpeg.decode_window(data, (top, left, top + height, left + width), out)

    contents = [Path(path).read_bytes() for path, _ in listed(folder)]
    return shared_out(run, [(data, header_of(data)) for data in contents])


def copy_crops(folder: Path) -> list[Callable[[], None]]:
    import simplejpeg

    def run(images):
        for image in images:
            top, left, height, width = _box(*image.shape[:2])
            image[top : top + height, left : left + width].copy()

    return shared_out(run, [simplejpeg.decode_jpeg(Path(path).read_bytes()) for path, _ in listed(folder)])


DECODING = Limit("decoding the crops from memory", decode_crops)
COPYING = Limit("copying the crops", copy_crops)


def listed(folder: Path) -> list[tuple[str, int]]:
    return [(str(path), int(path.parent.name)) for path in sorted(folder.glob("*/*.jpg"))]


def _box(height: int, width: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area, ratio = height * width * random.uniform(*SCALE), math.exp(random.uniform(*map(math.log, RATIO)))
        tall, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if tall <= height and wide <= width:
            return random.randint(0, height - tall), random.randint(0, width - wide), tall, wide
    return 0, 0, height, width
