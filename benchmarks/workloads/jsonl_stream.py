"""Rows of ids, streamed from four JSON Lines files through a shuffle buffer, and padded."""

import json
import random
from itertools import islice
from pathlib import Path

from benchmarks.limits import decoding
from benchmarks.padding import pad_rows, pad_table, unpadded_rows
from benchmarks.sentences import Sentences
from benchmarks.workload import Epochs, Workload

ROWS, FILES = 300_000, 4
BATCH_SIZE, BUFFER = 256, 10_000


def write(folder: Path) -> None:
    rows = Sentences.draw(ROWS, mean_length=19).table().to_pylist()
    for part in range(FILES):
        (folder / f"{part}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[part::FILES]))


def paths(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.jsonl")))


def pad_dicts(rows):
    return pad_rows([row["ids"] for row in rows], [row["label"] for row in rows])


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl

    pad = {"ids": fl.Pad(0, padding_mask="mask")}
    loader = fl.DataLoader(fl.stream(paths(folder)), BATCH_SIZE, shuffle=True, shuffle_buffer=BUFFER, pad=pad)
    return lambda epoch: loader


def with_datasets(folder: Path) -> Epochs:
    import datasets

    rows = datasets.load_dataset("json", data_files=paths(folder), split="train", streaming=True).with_format("arrow")
    return lambda epoch: map(pad_table, rows.shuffle(seed=epoch, buffer_size=BUFFER).iter(BATCH_SIZE))


def with_tf_data(folder: Path) -> Epochs:
    """TensorFlow has no parser for plain JSON, so this cuts the lines by their known layout."""
    import tensorflow as tf

    def parse(lines):
        halves = tf.strings.split(tf.strings.substr(lines, len('{"ids": ['), -1), '], "label": ').to_tensor()
        ids = tf.strings.to_number(tf.strings.split(halves[:, 0], ", "), tf.int64).to_tensor()
        label = tf.strings.to_number(tf.strings.substr(halves[:, 1], 0, 1), tf.int64)
        return {"ids": ids, "mask": ids == 0, "label": label}

    lines = tf.data.TextLineDataset(paths(folder), buffer_size=2**20).shuffle(BUFFER)
    batches = lines.batch(BATCH_SIZE).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    return lambda epoch: batches


def with_torch(folder: Path) -> Epochs:
    """Two workers share the files. They send NumPy arrays, which at this size travel quicker than tensors."""
    import torch

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            for path in paths(folder)[worker.id :: worker.num_workers]:
                with Path(path).open() as file:
                    while lines := list(islice(file, 40 * BATCH_SIZE)):
                        random.shuffle(lines)
                        for start in range(0, len(lines), BATCH_SIZE):
                            yield pad_dicts(json.loads(f"[{','.join(lines[start : start + BATCH_SIZE])}]"))

    loader = torch.utils.data.DataLoader(
        Batches(),
        batch_size=None,
        collate_fn=dict,
        num_workers=2,
        prefetch_factor=16,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    return lambda epoch: loader


def with_zephon(folder: Path) -> Epochs:
    """An index, large fetches, a shuffle of indices, and the inline runner, which beats its threads and processes."""
    from zephon import Pipeline
    from zephon.build_index import build_index
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    build_index("jsonl", folder, progress=False)
    dataset = Dataset.from_path("rows", str(folder))

    def epochs(epoch):
        source = StaticMixtureWorkSource(
            [dataset], {"rows": 1.0}, chunk_size=BUFFER, seed=epoch, shuffle_block_size=BUFFER, exhausted_policy="stop"
        )
        pipeline = Pipeline(source).fetch(parallelism=1, max_batch=BUFFER).batch(BATCH_SIZE, drop_last=False)
        for batch in pipeline.options(runner="inline", auto_validation="off"):
            yield pad_dicts([record.payload for record in batch.records])

    return epochs


WORKLOAD = Workload(
    summary="300k rows of about 19 ids from 4 JSONL files, buffer 10k, padded; batch 256",
    write=write,
    feedline=with_feedline,
    peers={"HF datasets": with_datasets, "tf.data": with_tf_data, "torch": with_torch, "Zephon": with_zephon},
    limit=decoding("*.jsonl", "JSONL"),
    rows=unpadded_rows,
    target=4,
)
