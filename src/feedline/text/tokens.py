"""The tokens of one field in every row, stored as ragged codes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.spans import Spans, holder, offsets_of
from feedline.data.pickling import Picklable
from feedline.text.lexicon import Lexicon


class Counted(NamedTuple):
    """Codes in the order of their first appearance, the rows where that is, and how often each occurs."""

    codes: Array
    rows: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class Tokens(Picklable):
    """Row `i` has the lexicon's tokens for its `codes`; where it is `single`, one that is in no list."""

    lexicon: Lexicon
    codes: Spans
    single: Array
    raw: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.single)

    def take(self, rows: Array) -> "Tokens":
        raw = None if self.raw is None else [self.raw[row] for row in rows.tolist()]
        return replace(self, codes=self.codes[rows], single=self.single[rows], raw=raw)

    def values(self, rows: Array) -> list[Any]:
        """The tokens of these rows, as Examples hold them."""
        spans, token = self.codes[rows], self.lexicon.tokens.__getitem__
        places = zip(spans.starts.tolist(), spans.lengths.tolist(), self.single[rows].tolist(), strict=True)
        return [
            token(spans.values[start]) if single else list(map(token, spans.values[start : start + length].tolist()))
            for start, length, single in places
        ]

    def looked_up(self, rows: Array, table: Array) -> Spans:
        """`table[code]` for the codes of these rows."""
        from feedline.kernels.codes import look_up

        spans = self.codes[rows]
        if table.ndim > 1 or table.dtype not in (np.int64, np.float64):
            return Spans.packed(table[spans.gathered().values], spans.lengths)
        offsets = offsets_of(spans.lengths)
        out = memory.empty(int(offsets[-1]), table.dtype)
        look_up(spans.values, spans.starts, spans.lengths, table.view(np.int64), offsets, out.view(np.int64))
        return Spans(out, offsets[:-1], spans.lengths)

    def first_with(self, rows: Array, marked: Array) -> tuple[int, int] | None:
        """The position among `rows` of the first that has a marked code, and that code."""
        spans = self.codes[rows]
        codes = spans.gathered().values
        found = np.flatnonzero(marked[codes])
        return (holder(spans.lengths, found[0]), int(codes[found[0]])) if len(found) else None

    def counted(self) -> Counted:
        from feedline.kernels.codes import count

        counts, order, rows = np.zeros((3, len(self.lexicon)), np.int64)
        found = count(self.codes.values, self.codes.starts, self.codes.lengths, counts, order, rows)
        return Counted(order[:found], rows[:found], counts[order[:found]])
