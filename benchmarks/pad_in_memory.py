"""Every side of the workloads that shuffle and pad sentences held in memory."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.limits import copying
from benchmarks.padding import pad_flat, pad_rows, pad_table, unpadded_rows
from benchmarks.sentences import Sentences
from benchmarks.workload import Epochs, Workload


def with_feedline(folder: Path, batch_size: int) -> Epochs:
    import feedline as fl

    dataset = fl.as_dataset(Sentences.load(folder).table())
    loader = fl.DataLoader(dataset, batch_size, shuffle=True, pad={"ids": fl.Pad(0, padding_mask="mask")})
    return lambda epoch: loader


def with_torch_pad_sequence(folder: Path, batch_size: int) -> Epochs:
    """The usual way. Workers would cost more in hand-offs than this work takes."""
    import torch

    sentences = Sentences.load(folder)
    pairs = list(zip(map(torch.from_numpy, sentences.rows()), sentences.labels.tolist(), strict=True))

    def collate(batch):
        rows, labels = zip(*batch, strict=True)
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"ids": ids, "mask": ids == 0, "label": torch.tensor(labels)}

    loader = torch.utils.data.DataLoader(pairs, batch_size, shuffle=True, collate_fn=collate)
    return lambda epoch: loader


def with_torch_scatter(folder: Path, batch_size: int) -> Epochs:
    """One `cat` and one scatter a batch, in place of the copy a row that `pad_sequence` makes."""
    import torch

    torch.set_num_threads(1)  # its thread pool only slows operations this small
    sentences = Sentences.load(folder)
    rows, lengths = list(map(torch.from_numpy, sentences.rows())), np.diff(sentences.offsets)

    def collate(indices):
        picked = np.array(indices)
        sizes = lengths[picked]
        real = torch.from_numpy(np.arange(sizes.max()) < sizes[:, None])
        ids = torch.zeros(real.shape, dtype=torch.int64).masked_scatter_(real, torch.cat([rows[i] for i in indices]))
        return {"ids": ids, "mask": ~real, "label": torch.from_numpy(sentences.labels[picked])}

    loader = torch.utils.data.DataLoader(range(len(rows)), batch_size, shuffle=True, collate_fn=collate)
    return lambda epoch: loader


def with_datasets(folder: Path, batch_size: int) -> Epochs:
    """An iterable in Arrow format whose buffer holds every row: a whole shuffle, quicker than `Dataset.shuffle`."""
    import datasets

    table = Sentences.load(folder).table()
    rows = datasets.Dataset(table).to_iterable_dataset().with_format("arrow")
    return lambda epoch: map(
        pad_table, rows.shuffle(seed=epoch, buffer_size=len(table), max_buffer_input_shards=1).iter(batch_size)
    )


def with_tf_data(folder: Path, batch_size: int) -> Epochs:
    """Shuffle one tensor of indices and gather ragged rows by slices of it, so that no step runs once a row."""
    import tensorflow as tf

    sentences = Sentences.load(folder)
    rows, labels = tf.RaggedTensor.from_row_splits(sentences.ids, sentences.offsets), tf.constant(sentences.labels)

    def gather(indices):
        ids = tf.gather(rows, indices).to_tensor()
        return {"ids": ids, "mask": ids == 0, "label": tf.gather(labels, indices)}

    order = tf.data.Dataset.from_tensors(tf.range(len(labels))).map(tf.random.shuffle)
    batches = order.rebatch(batch_size).map(gather).prefetch(tf.data.AUTOTUNE)
    return lambda epoch: batches


def with_grain(folder: Path, batch_size: int) -> Epochs:
    """No reading threads, as Grain advises for data in memory."""
    import grain

    sentences = Sentences.load(folder)
    pairs = grain.MapDataset.source(list(zip(sentences.rows(), sentences.labels.tolist(), strict=True)))
    inline = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)

    def collate(batch):
        return pad_rows(*zip(*batch, strict=True))

    return lambda epoch: pairs.shuffle(epoch).batch(batch_size, batch_fn=collate).to_iter_dataset(inline)


def with_podium(folder: Path, batch_size: int) -> Epochs:
    """Podium keeps each row's ids after their first use, so the warm-up pays for making them."""
    import podium
    from podium.datasets import ExampleFactory

    sentences = Sentences.load(folder)
    fields = [
        podium.Field("ids", tokenizer=list, numericalizer=int, padding_token=0),
        podium.LabelField("label", numericalizer=int),
    ]
    factory = ExampleFactory(fields)
    pairs = zip(sentences.rows(), sentences.labels.tolist(), strict=True)
    dataset = podium.Dataset([factory.from_list([ids.tolist(), label]) for ids, label in pairs], fields)
    batches = podium.Iterator(dataset, batch_size, shuffle=True)
    return lambda epoch: ({"ids": ids, "mask": ids == 0, "label": labels.ravel()} for ids, labels in batches)


def with_numpy(folder: Path, batch_size: int) -> Epochs:
    ids, offsets, labels = Sentences.load(folder)
    lengths = np.diff(offsets)

    def epochs(epoch):
        order = np.random.default_rng(epoch).permutation(len(labels))
        for start in range(0, len(order), batch_size):
            picked = order[start : start + batch_size]
            sizes = lengths[picked]
            ends = sizes.cumsum()
            positions = np.arange(ends[-1]) + (offsets[picked + 1] - ends).repeat(sizes)
            yield pad_flat(ids[positions], sizes, labels[picked])

    return epochs


PEERS = {
    "torch, pad_sequence": with_torch_pad_sequence,
    "torch, scatter": with_torch_scatter,
    "HF datasets": with_datasets,
    "tf.data": with_tf_data,
    "Grain": with_grain,
    "Podium": with_podium,
}


def padding_workload(summary: str, batch_size: int, **fields) -> Workload:
    """The workload over whatever `Sentences` its `write` saves."""
    return Workload(
        summary=f"{summary}, to padded ids, mask and label; batch {batch_size}",
        feedline=partial(with_feedline, batch_size=batch_size),
        peers={name: partial(case, batch_size=batch_size) for name, case in PEERS.items()},
        by_hand={"NumPy, by hand": partial(with_numpy, batch_size=batch_size)},
        limit=copying(batch_size),
        rows=unpadded_rows,
        **fields,
    )
