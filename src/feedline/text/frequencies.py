"""Counting tokens for a vocabulary, and choosing those that get a number."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.errors import quoted

if TYPE_CHECKING:
    from feedline.text.columns import FieldColumn

Frequencies = dict[Any, int]  # in the order of first appearance


class Cut(NamedTuple):
    """Which tokens get a number."""

    min_freq: int
    max_size: int | None

    def ranking(self, counts: Array) -> Array:
        """Their places in `counts`: the commonest first, and ties in their order."""
        least = self.min_freq
        if self.max_size and self.max_size < len(counts):  # so that only the few are sorted
            least = max(least, np.partition(counts, -self.max_size)[-self.max_size])
        common = np.flatnonzero(counts >= least)
        return common[np.argsort(-counts[common], kind="stable")[: self.max_size]]

    def tokens(self, freqs: Frequencies) -> list[Any]:
        ranking = self.ranking(np.fromiter(freqs.values(), np.int64, len(freqs)))
        return list(map(list(freqs).__getitem__, ranking.tolist()))


def add(freqs: Frequencies, counts: Iterable[tuple[Any, int]]) -> None:
    for token, count in counts:
        freqs[token] = freqs.get(token, 0) + count


def add_columns(freqs: Frequencies, columns: Sequence["FieldColumn"], cut: Cut | None = None) -> None:
    """Count some fields of one dataset, row by row. With a `cut`, the tokens that cannot make it may be left out."""
    tokens, counts, rows = [], [], []
    for column in columns:
        lexicon, seen = column.tokens.lexicon, column.tokens.counted()
        prunes = cut is not None and len(columns) == 1 and lexicon.distinct
        kept = np.sort(cut.ranking(seen.counts)) if cut and prunes else slice(None)
        tokens += lexicon.at(seen.codes[kept])
        counts += seen.counts[kept].tolist()
        rows.append(seen.rows[kept])
    pairs: Iterable[tuple[Any, int]] = zip(tokens, counts, strict=True)
    if len(columns) > 1:
        pairs = map(list(pairs).__getitem__, np.argsort(np.concatenate(rows), kind="stable").tolist())
    try:
        add(freqs, pairs)
    except TypeError as error:
        names = [column.field.name for column in columns]
        error.add_note(f"A vocabulary counts text, numbers or tuples. Check the tokens of {quoted(names)}.")
        raise
