"""Bare pixels in a TFRecord, normalised and cropped or padded to one size."""

import ctypes
import mmap
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.digest import MismatchError, whole_rows
from benchmarks.workload import Epochs, Limit, Workload

HEIGHT, WIDTH, MEAN, STD = 200, 300, 118, 85
COUNT, BATCH_SIZE, BUFFER = 2000, 32, 1000
SIZES = ("height", "width", "depth")


def write(folder: Path, count: int = COUNT) -> None:
    import feedline as fl

    def records(seed):
        rng = np.random.default_rng(seed)
        for label in range(count):
            height, width = int(rng.integers(180, 261)), int(rng.integers(255, 336))
            yield {"image": rng.bytes(height * width * 3), "height": height, "width": width, "depth": 3, "label": label}

    fl.write(fl.Stream.from_generator(records), folder / "images.tfrecord")


def pixel_rows(batch: dict[str, np.ndarray]) -> Iterable[bytes]:
    """tf.data multiplies by the reciprocal, which may change the last bit: so compare the pixels that were meant."""
    pixels = batch["image"] * STD + MEAN
    whole = np.rint(pixels)
    if np.abs(pixels - whole).max() > 1e-3:
        raise MismatchError("the values are not normalised pixels")
    return whole_rows({"image": whole.astype(np.int16), "label": batch["label"]})


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline.image import CropOrPad, DecodeRaw, Normalize, Pipeline

    pipeline = Pipeline("image", DecodeRaw(SIZES), Normalize(MEAN, STD), CropOrPad(HEIGHT, WIDTH))
    rows = fl.read(folder / "images.tfrecord").map(pipeline).keep("image", "label")
    loader = fl.DataLoader(rows, BATCH_SIZE, shuffle=True)
    return lambda epoch: loader


def with_tf_data(folder: Path) -> Epochs:
    """It shuffles the records, and crops them as bytes: padding with the mean then gives zeros, in fewer passes."""
    import tensorflow as tf

    features = {name: tf.io.FixedLenFeature([], tf.int64) for name in (*SIZES, "label")}
    features["image"] = tf.io.FixedLenFeature([], tf.string)

    def parse(record):
        row = tf.io.parse_single_example(record, features)
        height, width, depth = (tf.cast(row[name], tf.int32) for name in SIZES)
        # As rows of values, which TensorFlow copies faster than pixels of three.
        image = tf.reshape(tf.io.decode_raw(row["image"], tf.uint8), [height, width * depth])
        top, left = tf.maximum(height - HEIGHT, 0) // 2, tf.maximum(width - WIDTH, 0) // 2
        image = image[top : top + HEIGHT, left * depth : (left + WIDTH) * depth]
        down, across = tf.maximum(HEIGHT - height, 0), tf.maximum(WIDTH - width, 0)
        margins = [[down // 2, down - down // 2], [across // 2 * depth, (across - across // 2) * depth]]
        image = (tf.cast(tf.pad(image, margins, constant_values=MEAN), tf.float32) - MEAN) / STD
        return {"image": tf.reshape(image, [HEIGHT, WIDTH, 3]), "label": row["label"]}

    records = tf.data.TFRecordDataset(str(folder / "images.tfrecord")).shuffle(BUFFER)
    batches = records.map(parse, tf.data.AUTOTUNE, deterministic=False).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)
    return lambda epoch: batches


def with_torch(folder: Path, workers: int) -> Epochs:
    """PyTorch has no reader, so its dataset maps the file, checks no checksum, and lets NumPy write into the batch."""
    import torch
    from tfrecord.example_pb2 import Example

    with (folder / "images.tfrecord").open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    records, at = [], 0
    while at < len(data):
        size = int.from_bytes(data[at : at + 8], "little")
        records.append(data[at + 12 : at + 12 + size])
        at += size + 16

    def overlap(have, want):
        start, count = abs(have - want) // 2, min(have, want)
        inner, whole = slice(start, start + count), slice(count)
        return (inner, whole) if have > want else (whole, inner)

    def collate(rows):
        images, labels = np.zeros((len(rows), HEIGHT, WIDTH, 3), np.float32), []
        for out, record in zip(images, rows, strict=True):
            row = Example.FromString(record).features.feature
            shape = [row[name].int64_list.value[0] for name in SIZES]
            source, target = zip(overlap(shape[0], HEIGHT), overlap(shape[1], WIDTH), strict=True)
            image = np.frombuffer(row["image"].bytes_list.value[0], np.uint8).reshape(shape)
            np.subtract(image[source], np.float32(MEAN), out=out[target])
            out /= STD
            labels.append(row["label"].int64_list.value[0])
        return {"image": torch.from_numpy(images), "label": torch.tensor(labels)}

    options = {"collate_fn": collate, "num_workers": workers, "persistent_workers": workers > 0}
    loader = torch.utils.data.DataLoader(records, BATCH_SIZE, shuffle=True, **options)
    return lambda epoch: loader


def read_and_fill(folder: Path) -> list[Callable[[], None]]:
    """A record's bytes are read and an image's floats are set, with no checksum, parsing or arithmetic between."""
    path, cores = folder / "images.tfrecord", os.cpu_count()
    size = path.stat().st_size // COUNT

    def run(rows, batches):
        record = bytearray(size)
        with path.open("rb", buffering=0) as file:
            for number, row in enumerate(rows.tolist()):
                file.seek(row * size)
                file.readinto(record)
                image = batches[number % len(batches)]
                ctypes.memset(image.ctypes.data, 0, image.nbytes)

    shares = np.array_split(np.random.default_rng(0).permutation(COUNT), cores)
    return [partial(run, rows, np.empty((2 * BATCH_SIZE, HEIGHT, WIDTH, 3), np.float32)) for rows in shares]


WORKLOAD = Workload(
    summary="2,000 raw images of about 220 x 295 in a TFRecord, normalised, cropped or padded to 200 x 300; batch 32",
    write=write,
    feedline=with_feedline,
    peers={
        "torch": partial(with_torch, workers=0),
        "torch, workers": partial(with_torch, workers=os.cpu_count()),
        "tf.data": with_tf_data,
    },
    limit=Limit("reading the bytes and filling the batches", read_and_fill),
    rows=pixel_rows,
    target=5,
)
