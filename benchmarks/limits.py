"""The work that padding and streaming cannot avoid, by feedline's own kernels, with no loader around them."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.sentences import Sentences
from benchmarks.workload import Limit


def shared_out(run: Callable[[list], None], items: list) -> list[Callable[[], None]]:
    return [partial(run, items[core :: os.cpu_count()]) for core in range(os.cpu_count())]


def copying(batch_size: int) -> Limit:
    return Limit("writing the padded ids and masks, in a given order", partial(_copy_rows, batch_size))


def decoding(pattern: str, format: str) -> Limit:
    return Limit("decoding the records from memory, unshuffled", partial(_decode_records, pattern, format))


def _copy_rows(batch_size: int, folder: Path) -> list[Callable[[], None]]:
    from feedline import Pad
    from feedline.columns.padding import pad_batches
    from feedline.columns.ragged import Spans

    ids, offsets, labels = Sentences.load(folder)
    rows = Spans.packed(ids, np.diff(offsets))
    order = np.random.default_rng(0).permutation(len(labels))
    parts = [rows[part] for part in np.array_split(order, 4 * os.cpu_count())]

    def run(parts: list) -> None:
        for part in parts:
            cuts = np.append(np.arange(0, len(part), batch_size), len(part))
            pad_batches("ids", part, Pad(padding_mask="mask"), cuts)

    return shared_out(run, parts)


def _decode_records(pattern: str, format: str, folder: Path) -> list[Callable[[], None]]:
    import feedline as fl
    from feedline.storage.file import File

    files = [File.at(str(path)) for path in sorted(folder.glob(pattern))]
    opener, pieces = getattr(fl, format)()._opener(files), []
    for number in range(len(files)):
        with opener.open(number, None) as reader:
            pieces += iter(reader.read, None)

    def run(pieces: list) -> None:
        for records in pieces:
            opener._first.decode(records, opener._types)

    return shared_out(run, pieces)
