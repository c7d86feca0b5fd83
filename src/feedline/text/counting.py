"""Counting tokens for a vocabulary: which rows count, and which tokens get a number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import FeedlineError, quoted

if TYPE_CHECKING:
    from feedline.text.columns import FieldColumn

Frequencies = dict[Any, int]  # in the order of first appearance


class VocabLimits(NamedTuple):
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


def add_columns(freqs: Frequencies, columns: Sequence["FieldColumn"], cut: VocabLimits | None = None) -> None:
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


SAY_WHICH = "Call finalize_fields() on the training split before the vocabulary is used."


@dataclass(eq=False)
class Candidate(Picklable):
    """Rows that may be the training split. They take the place of the `ancestors` that they were made from."""

    columns: Sequence["FieldColumn"]
    known: bool = False  # they are from a corpus's own training split
    ancestors: tuple["Candidate", ...] = ()
    choice: str | None = None  # a digest of their indices, if they are the first part of a split
    divided: bool = False  # some of them were chosen as another dataset, which may be the one to train on
    splits: dict[str, "Candidate"] = field(default_factory=dict)

    def offer(self, *, whole: bool = True) -> "Candidate":
        """Tell the vocabularies. Unless it is `whole`, it also has held-out rows, so it displaces nothing."""
        for column in self.columns:
            vocab = column.field.vocab
            if vocab is not None and not vocab._finalized:
                offered = vocab._candidates
                others = [other for other in offered if other not in self.ancestors]
                if self not in offered and (whole or len(others) == len(offered)):
                    offered[:] = [*others, self]
        return self

    def split(self, columns: Sequence["FieldColumn"], choice: str) -> "Candidate":
        """The first part of a split. The same split made twice is one candidate."""
        part = Candidate(columns, self.known, (*self.ancestors, self), choice)
        return self.splits.setdefault(choice, part).offer()


def training_columns(candidates: Sequence[Candidate]) -> Sequence["FieldColumn"]:
    likely = [candidate for candidate in candidates if candidate.known] or candidates
    if not likely:
        raise FeedlineError(f"this vocabulary has counted nothing, and no training split uses it. {SAY_WHICH}")
    first = likely[0]
    if len(likely) > 1 or (first.divided and not first.known and first.choice is None):
        names = [one.field.name for one in first.columns if one.field.vocab and not one.field.vocab._finalized]
        raise FeedlineError(
            f"several datasets share the fields {quoted(names, 200)} (a slice or a filter makes one too), and none is "
            f"known to be the one that their vocabularies should count. {SAY_WHICH}"
        )
    return first.columns
