"""A table of floats, streamed from one CSV file through a shuffle buffer."""

from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.limits import decoding
from benchmarks.workload import Epochs, Workload

COLUMNS = [f"x{i}" for i in range(16)]
BATCH_SIZE, BUFFER = 256, 10_000


def write(folder: Path, rows: int = 1_000_000) -> None:
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    table = pa.table({name: rng.standard_normal(rows).round(6) for name in COLUMNS})
    pyarrow.csv.write_csv(table, folder / "floats.csv")


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl

    rows = fl.stream(folder / "floats.csv").stack("x", COLUMNS)
    loader = fl.DataLoader(rows, BATCH_SIZE, shuffle=True, shuffle_buffer=BUFFER)
    return lambda epoch: loader


def with_datasets(folder: Path) -> Epochs:
    """Arrow format, parsed straight to float32, in chunks ten times the default."""
    import datasets

    features = datasets.Features(dict.fromkeys(COLUMNS, datasets.Value("float32")))
    rows = datasets.load_dataset(
        "csv", data_files=str(folder / "floats.csv"), split="train", streaming=True, features=features, chunksize=10**5
    ).with_format("arrow")

    def to_matrix(table):
        return {"x": table.combine_chunks().to_batches()[0].to_tensor().to_numpy()}

    return lambda epoch: map(
        to_matrix, rows.shuffle(seed=epoch, buffer_size=BUFFER, max_buffer_input_shards=1).iter(BATCH_SIZE)
    )


def with_tf_data(folder: Path) -> Epochs:
    """Parse and shuffle whole blocks in parallel: quicker than `CsvDataset`, and than `shuffle` on single lines."""
    import tensorflow as tf

    def parse(lines):
        columns = tf.io.decode_csv(lines, [0.0] * len(COLUMNS), use_quote_delim=False)
        return {"x": tf.random.shuffle(tf.stack(columns, axis=1))}

    lines = tf.data.TextLineDataset(str(folder / "floats.csv"), buffer_size=2**20).skip(1)
    batches = lines.batch(2 * BUFFER).map(parse, tf.data.AUTOTUNE).rebatch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)
    return lambda epoch: batches


def with_torch(folder: Path) -> Epochs:
    """PyTorch has no reader or buffer, so its dataset parses and shuffles blocks with NumPy."""
    import torch

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            with (folder / "floats.csv").open() as file:
                next(file)
                while lines := list(islice(file, 40 * BATCH_SIZE)):
                    block = torch.from_numpy(np.loadtxt(lines, np.float32, delimiter=",", ndmin=2))
                    yield from ({"x": x} for x in block[torch.randperm(len(block))].split(BATCH_SIZE))

    torch.set_num_threads(1)  # its thread pool only slows operations this small
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None)
    return lambda epoch: loader


WORKLOAD = Workload(
    summary="1M rows of 16 floats from a CSV file, buffer 10k, to a float32 matrix; batch 256",
    write=write,
    feedline=with_feedline,
    peers={"HF datasets": with_datasets, "tf.data": with_tf_data, "torch": with_torch},
    limit=decoding("*.csv", "CSV"),
    target=5,
)
