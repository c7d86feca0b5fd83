"""Which rows a vocabulary counts when it is used before anything has finalised it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from feedline.data.pickling import Picklable
from feedline.errors import FeedlineError, quoted

if TYPE_CHECKING:
    from feedline.text.columns import FieldColumn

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
