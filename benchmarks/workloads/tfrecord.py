"""Small Examples, streamed from four TFRecord files through a shuffle buffer, and padded."""

from pathlib import Path

import numpy as np

from benchmarks.digest import MismatchError
from benchmarks.limits import decoding
from benchmarks.padding import pad_rows
from benchmarks.workload import Epochs, Workload

ROWS, FILES = 500_000, 4
BATCH_SIZE, BUFFER = 256, 10_000


def write(folder: Path) -> None:
    import feedline as fl

    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(1, 11, ROWS).cumsum())
    ids = fl.Ragged(rng.integers(1, 100_000, offsets[-1]), offsets)
    columns = {"x": rng.standard_normal((ROWS, 16), np.float32), "label": rng.integers(0, 10, ROWS), "ids": ids}
    fl.write(columns, folder / "train.tfrecord", shards=FILES)


def paths(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.tfrecord")))


def rows(batch: dict[str, np.ndarray]) -> list[bytes]:
    """A batch's width depends on which rows met in it, so the rows are compared without their padding."""
    lengths = np.count_nonzero(batch["ids"], axis=1)
    if not np.array_equal(batch["ids"] == 0, np.arange(lengths.max()) >= lengths[:, None]):
        raise MismatchError("a batch is not padded on the right with zeros to its longest row")
    parts = zip(batch["x"], batch["label"], batch["ids"], lengths, strict=True)
    return [x.tobytes() + label.tobytes() + ids[:length].tobytes() for x, label, ids, length in parts]


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl

    loader = fl.DataLoader(fl.stream(paths(folder)), BATCH_SIZE, shuffle=True, shuffle_buffer=BUFFER, pad=0)
    return lambda epoch: loader


def tf_spec(ids):
    import tensorflow as tf

    return {"x": tf.io.FixedLenFeature([16], tf.float32), "label": tf.io.FixedLenFeature([], tf.int64), "ids": ids}


def with_tf_data(folder: Path) -> Epochs:
    """Batch, then parse, with the padding done by the parser."""
    import tensorflow as tf

    spec = tf_spec(tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True))
    records = tf.data.TFRecordDataset(paths(folder), buffer_size=2**20).shuffle(BUFFER).batch(BATCH_SIZE)
    batches = records.map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    return lambda epoch: batches


def with_tf_data_in_blocks(folder: Path) -> Epochs:
    """Shuffle and parse whole blocks in parallel, which spares `shuffle` its work on single records."""
    import tensorflow as tf

    spec = tf_spec(tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True))

    def trim(batch):
        return batch | {"ids": batch["ids"][:, : tf.reduce_max(tf.math.count_nonzero(batch["ids"], axis=1))]}

    blocks = tf.data.TFRecordDataset(paths(folder), buffer_size=2**20).batch(2 * BUFFER)
    parsed = blocks.map(lambda block: tf.io.parse_example(tf.random.shuffle(block), spec), tf.data.AUTOTUNE)
    batches = parsed.rebatch(BATCH_SIZE).map(trim).prefetch(tf.data.AUTOTUNE)
    return lambda epoch: batches


def with_tfrecord(folder: Path) -> Epochs:
    """Two workers share the files. This library verifies no checksum."""
    import torch
    from tfrecord.torch.dataset import TFRecordDataset

    class Rows(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            for path in paths(folder)[worker.id :: worker.num_workers]:
                yield from TFRecordDataset(path, None, {"x": "float", "label": "int", "ids": "int"}, BUFFER)

    def collate(rows):
        padded = pad_rows([row["ids"] for row in rows], [row["label"][0] for row in rows])
        return {"x": np.stack([row["x"] for row in rows]), "label": padded["label"], "ids": padded["ids"]}

    loader = torch.utils.data.DataLoader(
        Rows(), BATCH_SIZE, collate_fn=collate, num_workers=2, multiprocessing_context="fork"
    )
    return lambda epoch: loader


WORKLOAD = Workload(
    summary="500k Examples (16 floats, a label, 1 to 10 ids) from 4 files, checksums verified, buffer 10k; batch 256",
    write=write,
    feedline=with_feedline,
    peers={"tf.data": with_tf_data, "tf.data in blocks": with_tf_data_in_blocks, "tfrecord": with_tfrecord},
    limit=decoding("*.tfrecord", "TFRecord"),
    rows=rows,
    target=12,
)
