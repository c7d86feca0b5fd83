"""The batch that a causal language model of transformers takes, with its documents kept apart."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline import arguments
from feedline.columns.batches import Padding
from feedline.columns.block import naming, no_such_column
from feedline.columns.column import adopt, as_sequences, describe
from feedline.columns.memory import Array
from feedline.columns.ragged import Ragged, Spans, offsets_of, ranges
from feedline.data.transforms.packing import IGNORED, LABELS, POSITIONS, SEGMENTS
from feedline.errors import DataError, blame, quoted
from feedline.lm.tokenize import IDS
from feedline.loader.batch_functions import BatchFunction

MASK = "attention_mask"
PER_TOKEN = (IDS, LABELS, POSITIONS, SEGMENTS, MASK)


class Documents(NamedTuple):
    """The tokens of some rows, end to end and without padding. `first` is True where a document begins."""

    ids: Array
    labels: Array | None
    first: Array
    lengths: Array  # of the rows

    @classmethod
    def of(cls, batch: Mapping[Any, Any]) -> "Documents":
        if IDS not in batch:
            raise DataError(f"{no_such_column(IDS, batch)} Make it with Tokenize or Chat, or rename yours.")
        columns = {name: _tokens(name, batch[name]) for name in PER_TOKEN if name in batch}
        lengths = columns[IDS].lengths
        for name, column in columns.items():
            for row in np.flatnonzero(column.lengths != lengths)[:1]:
                problem = f'it has {column.lengths[row]} values, but "{IDS}" has {lengths[row]}. Give it one a token.'
                raise blame(DataError(problem, column=name), row)
        values = {name: column.values.astype(np.int64) for name, column in columns.items()}
        if masks := [values[name] != 0 for name in (MASK, SEGMENTS) if name in values]:
            real = np.logical_and.reduce(masks)
            if not real.all():
                lengths = np.diff(offsets_of(real)[offsets_of(lengths)])
                values = {name: column[real] for name, column in values.items()}
        first = np.zeros(len(values[IDS]), bool)
        first[offsets_of(lengths)[:-1][lengths > 0]] = True
        for name, step in (POSITIONS, 1), (SEGMENTS, 0):
            if name in values:
                first[1:] |= np.diff(values[name]) != step
        return cls(values[IDS], values.get(LABELS), first, lengths)


class Causal(BatchFunction):
    """A `batch_fn` that makes rows of `input_ids`, packed or not, ready for `model(**batch)`.

    The batch has int64 `input_ids`, `labels` and `position_ids`. The labels are the ids where the rows have none, and
    are -100 on the first token of each document, since the model shifts them itself. For flash attention and for
    state-space layers it has int32 `cu_seq_lens_q` and `cu_seq_lens_k` (over the rows laid end to end) and `seq_idx`,
    and the ints `max_length_q` and `max_length_k`. It has `use_cache=False` and never an `attention_mask`, since
    either a cache or a mask lets the documents of a row see each other. `segment_ids` goes; other columns stay as they
    are.

    It pads by itself, with id 0, to the length of `pack` or else to the longest row. Padding is a document with no
    labels. A model that ignores `position_ids`, such as Bloom, cannot keep documents apart.

    Args:
        flatten: Join all rows into one, with no padding. That is for flash attention: with SDPA, its cost grows with
            the square of the whole batch's length.

    >>> import feedline as fl
    >>> packed = fl.as_dataset({"input_ids": [[5, 6, 7], [8, 9]]}).pack("input_ids", 7, split=False)
    >>> (batch,) = fl.DataLoader(packed, 1, batch_fn=Causal())
    >>> batch["labels"].tolist(), batch["position_ids"].tolist(), batch["cu_seq_lens_q"].tolist()
    ([[-100, 6, 7, -100, 9, -100, -100]], [[0, 1, 2, 0, 1, 0, 1]], [0, 3, 5, 7])
    """

    _length = 0  # the least that it pads to

    def __init__(self, *, flatten: bool = False) -> None:
        self._flatten = arguments.flag("flatten", flatten)

    def __repr__(self) -> str:
        return f"Causal(flatten={self._flatten})"

    def _for_loader(self, packed_length: int | None) -> "Causal":
        told = copy.copy(self)
        told._length = packed_length or 0
        return told

    def _check(self, padding: Padding) -> None:
        if padding is not None and (not isinstance(padding, Mapping) or padding.keys() & set(PER_TOKEN)):
            raise ValueError(
                "Causal pads by itself, and would take other padding for tokens. Leave pad out, or name only your "
                "other columns in it"
            )

    def __call__(self, batch: Any, rng: np.random.Generator | None = None) -> dict[Any, Any]:
        """The model's batch, from a dict of columns. A `batch_fn` of your own may call it, and `rng` is not used."""
        if not isinstance(batch, Mapping):
            raise DataError(f'Causal needs rows that are dicts with "{IDS}", but the batch is {quoted(batch)}.')
        ids, labels, first, lengths = Documents.of(batch)
        labels = np.where(first, IGNORED, ids if labels is None else labels)
        shape = (1, len(ids)) if self._flatten else (len(lengths), max(self._length, int(lengths.max(initial=0))))
        if len(ids) < shape[0] * shape[1]:
            rows = np.arange(shape[0]) * shape[1]
            places = ranges(rows, lengths)
            ids, labels, first = (_spread(*each, places, shape) for each in ((ids, 0), (labels, IGNORED), (first, 0)))
            first[(rows + lengths)[lengths < shape[1]]] = True
        bounds = np.append(np.flatnonzero(first), len(first))
        sizes = np.diff(bounds)
        longest = int(sizes.max(initial=0))
        return {
            IDS: ids.reshape(shape),
            LABELS: labels.reshape(shape),
            POSITIONS: (np.arange(len(ids)) - np.repeat(bounds[:-1], sizes)).reshape(shape),
            "seq_idx": np.repeat(np.arange(len(sizes), dtype=np.int32), sizes).reshape(shape),
            "cu_seq_lens_q": bounds.astype(np.int32),
            "cu_seq_lens_k": bounds.astype(np.int32),
            "max_length_q": longest,
            "max_length_k": longest,
            "use_cache": False,
        } | {name: column for name, column in batch.items() if name not in PER_TOKEN}


def _tokens(name: str, column: Any) -> Ragged:
    with naming(name):
        spans: Spans = as_sequences(adopt(column), "a model's tokens", "Give it a whole number for each token.")
        if spans.values.ndim > 1 or (spans.dtype.kind not in "biu" and spans.lengths.any()):
            raise DataError(f"expected a whole number for each token, found {describe(spans)}. Change it with cast.")
    return column if isinstance(column, Ragged) else spans.gathered()


def _spread(values: Array, fill: int, places: Array, shape: tuple[int, int]) -> Array:
    padded = np.full(shape[0] * shape[1], fill, values.dtype)
    padded[places] = values
    return padded
