"""The tokens of one field in every row, stored as ragged codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.spans import Spans, holder, offsets_of
from feedline.data.pickling import Picklable


class Counted(NamedTuple):
    """Codes in the order of their first appearance, the rows where that is, and how often each occurs."""

    codes: Array
    rows: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class Tokens(Picklable):
    """Row `i` has the tokens `lexicon[code]` for its `codes`; where it is `single`, one token that is in no list.

    The lexicon is in no particular order, and may repeat a token or hold one that no row has. None is a missing value.
    """

    lexicon: list[Any]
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
        spans, token = self.codes[rows], self.lexicon.__getitem__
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


def joined(
    lexicon: list[Any],
    parts: Sequence[tuple[Tokens, Array]],
    before: Sequence[Any] = (),
    after: Sequence[Any] = (),
    out: Array | None = None,
) -> Tokens:
    """The parts' rows, one after another, with `before` and `after` around each that is not single.

    Each part comes with the place in `lexicon` of each of its codes. `out` may be where the parts lie back to back.
    """
    from feedline.kernels.codes import look_up

    single = np.concatenate([np.zeros(0, bool), *(part.single for part, _ in parts)])
    lengths = np.concatenate([np.zeros(0, np.int64), *(part.codes.lengths for part, _ in parts)])
    lengths += ~single * (len(before) + len(after))
    offsets = offsets_of(lengths)
    places = offsets[:-1] + ~single * len(before)
    out, row = np.empty(offsets[-1], np.int32) if out is None else out, 0
    for part, table in parts:
        look_up(part.codes.values, part.codes.starts, part.codes.lengths, table, places[row:], out)
        row += len(part)
    for number in range(len(before)):
        out[offsets[:-1][~single] + number] = len(lexicon) + number
    for number in range(len(after)):
        out[offsets[1:][~single] - len(after) + number] = len(lexicon) + len(before) + number
    raw = None
    if any(part.raw is not None for part, _ in parts):
        raw = [value for part, _ in parts for value in part.raw or [None] * len(part)]
    return Tokens([*lexicon, *before, *after], Spans(out, offsets[:-1], lengths), single, raw)
