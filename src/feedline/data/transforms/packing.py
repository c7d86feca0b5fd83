"""The arguments of `pack`, and what it asks of the rows that it is given."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns import column as columns
from feedline.columns.block import Block, Columns, naming
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform
from feedline.errors import DataError, blame, quoted
from feedline.plan.packing import BestFitIndex, CutIndex, cuts

POSITIONS, SEGMENTS = "position_ids", "segment_ids"
LABELS, IGNORED = "labels", -100  # as transformers has them
NOT_TOKENS = "Tokenise the values, or repeat one for each token, in a map; or drop the column with keep."


@dataclass(frozen=True)
class Packing(Transform):
    """As a transform, it checks documents, and makes each of their columns Spans."""

    names: tuple[Name, ...]
    length: int
    split: bool
    overlap: int
    too_long: str = "raise"

    _kind = "pack"
    _spelling = "Packing(names, length, split, overlap)"

    @classmethod
    def checked(cls, names: Any, length: Any, split: Any, overlap: Any, too_long: Any = "raise") -> "Packing":
        how = cls(
            arguments.column_names("columns", names),
            arguments.whole("length", length, least=1),
            arguments.flag("split", split),
            arguments.whole("overlap", overlap),
            arguments.one_of("too_long", too_long, "raise", "truncate", "skip", "split"),
        )
        if how.split and how.too_long != "raise":
            raise ValueError(
                "split=True cuts every document, so none is too long. Leave too_long out, or give split=False"
            )
        if how.overlap and not how.split:
            raise ValueError("overlap repeats tokens where documents are cut, so it needs split=True")
        if how.overlap >= how.length:
            raise ValueError(f"overlap must be less than length, which is {how.length}, not {how.overlap}")
        for added in {POSITIONS, SEGMENTS}.intersection(how.names):
            raise ValueError(f"pack makes the column {quoted(added)} itself. Rename yours, or leave it out with keep")
        return how

    @property
    def settings(self) -> tuple[int | str, ...]:
        return self.length, self.split, self.overlap, *([] if self.too_long == "raise" else [self.too_long])

    def unlisted(self, found: Collection[Name]) -> str | None:
        """What is wrong, if packing rows of these columns would lose one."""
        others = [name for name in found if name not in self.names]
        if not others:
            return None
        return (
            f"pack was not given the columns {quoted(others, 200)}, and would lose them. List those that have a value "
            f"for each token, and drop the rest first, as with keep({', '.join(map(quoted, self.names))})."
        )

    def fits(self, lengths: Array) -> bool:
        return self.split or self.too_long != "raise" or int(lengths.max(initial=0)) <= self.length

    def best_fit(self, lengths: Array) -> BestFitIndex | CutIndex:
        """The sequences of whole documents, and of what `too_long` leaves of the others."""
        long = lengths > self.length
        if self.too_long == "skip" or not long.any():
            return BestFitIndex.of(np.where(long, 0, lengths), self.length)
        return CutIndex.of(lengths, self.length, only_first=self.too_long == "truncate")

    def unlabelled(self, documents: Block) -> int:
        """How many of these long documents, or of their pieces, have no label once they are cut."""
        if LABELS not in self.names or self.too_long == "skip":
            return 0
        labels = columns.as_sequences(documents.to_columns()[LABELS], "packed", NOT_TOKENS)
        owners, starts, lengths = cuts(labels.lengths, self.length, self.too_long == "truncate")
        values = labels.gathered().values
        before = offsets_of((values != IGNORED).any(axis=tuple(range(1, values.ndim))))
        starts = starts + offsets_of(labels.lengths)[owners]
        return int((before[starts + lengths] == before[starts + 1]).sum())  # nothing predicts a first token

    def cut_warning(self, long: int, documents: int, unlabelled: int) -> str:
        done = {"truncate": "truncated", "skip": "left out", "split": "split"}[self.too_long]
        text = f"pack {done} {long:,} of {documents:,} documents, for having more than {self.length:,} tokens."
        if unlabelled:
            what = "them" if self.too_long == "truncate" else "their pieces"
            text += (
                f" That left {unlabelled:,} of {what} with no label, and so with nothing to learn from. Raise the "
                'length, or leave long documents out with too_long="skip".'
            )
        return text

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=self.names, writes=self.names, itemwise=True)

    def _apply(self, block: Block, request: Request) -> Columns:
        given = block.to_columns()
        if not len(given) and not given.data:
            given = Columns({name: [] for name in self.names}, 0)
        given.require(self.names)
        if problem := self.unlisted(given.data):
            raise DataError(problem)
        data = {}
        for name in self.names:
            with naming(name):
                typed = len(given) or columns.holds_sequences(columns.numeric_form(given[name]))
                data[name] = columns.as_sequences(
                    given[name] if typed else np.zeros((0, 0), np.int64), "packed", NOT_TOKENS
                )
        lengths = data[self.names[0]].lengths
        for name, column in list(data.items())[1:]:
            for row in np.flatnonzero(column.lengths != lengths)[:1]:
                problem = (
                    f"it has {column.lengths[row]} values, but {quoted(self.names[0])} has {lengths[row]}. Columns "
                    "that are packed together need a value for each token."
                )
                raise blame(DataError(problem, column=name), row)
        if not self.fits(lengths):
            row = int(np.argmax(lengths > self.length))
            problem = (
                f"this document has {lengths[row]} tokens, more than pack's length of {self.length}. Raise the length, "
                'cut all documents with split=True, or say what to do with the long ones: too_long="truncate", "skip" '
                'or "split".'
            )
            raise blame(DataError(problem, column=self.names[0]), row)
        return Columns(dict(data), len(given))

    def lengths(self, documents: Block) -> Array:
        """The lengths of documents that `_apply` has checked."""
        return columns.lengths(documents.to_columns()[self.names[0]])
