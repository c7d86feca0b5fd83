"""Counting tokens for a vocabulary: which rows count, and which tokens get a number."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import FeedlineError, quoted, warn
from feedline.text.tokens import TokenRows

Frequencies = dict[Any, int]  # in the order of first appearance


class FieldTokens(Protocol):
    """The part of a FieldColumn that is counted. That class is built on Field and Vocab, so it is not imported here."""

    @property
    def field(self) -> Any: ...
    @property
    def tokens(self) -> TokenRows: ...


class VocabLimits(NamedTuple):
    """Which tokens get a number."""

    min_freq: int
    max_size: int | None

    def ranking(self, counts: Array) -> Array:
        """The indices in `counts` of the tokens within the limits: the commonest first, and ties in their order."""
        least = self.min_freq
        if self.max_size and self.max_size < len(counts):  # drop the rare ones before sorting
            least = max(least, np.partition(counts, -self.max_size)[-self.max_size])
        common = np.flatnonzero(counts >= least)
        return common[np.argsort(-counts[common], kind="stable")[: self.max_size]]

    def tokens(self, freqs: Frequencies) -> list[Any]:
        ranking = self.ranking(np.fromiter(freqs.values(), np.int64, len(freqs)))
        return list(map(list(freqs).__getitem__, ranking.tolist()))


def listed(name: str, tokens: Any) -> list[Any]:
    if isinstance(tokens, str | bytes | set | frozenset | Mapping) or not isinstance(tokens, Iterable):
        raise TypeError(f"{name} must be a list of tokens, not {quoted(tokens)}")
    return [token.item() if isinstance(token, np.generic) else token for token in tokens]


def add(freqs: Frequencies, counts: Iterable[tuple[Any, int]]) -> None:
    for token, count in counts:
        freqs[token] = freqs.get(token, 0) + count


def add_columns(freqs: Frequencies, columns: Sequence[FieldTokens], limits: VocabLimits | None = None) -> None:
    """Count some fields of one dataset, in row order. Tokens that fall outside the `limits` may be left out."""
    tokens, counts, rows = [], [], []
    for column in columns:
        lexicon, seen = column.tokens.lexicon, column.tokens.counted()
        prunes = limits is not None and len(columns) == 1 and lexicon.distinct
        kept = np.sort(limits.ranking(seen.counts)) if limits and prunes else slice(None)
        tokens += lexicon.at(seen.codes[kept])
        counts += seen.counts[kept].tolist()
        rows.append(seen.rows[kept])
    pairs: Iterable[tuple[Any, int]] = zip(tokens, counts, strict=True)
    if len(columns) > 1:
        pairs = map(list(pairs).__getitem__, np.argsort(np.concatenate(rows), kind="stable").tolist())
    try:
        if not freqs and len(columns) == 1 and columns[0].tokens.lexicon.distinct:
            freqs.update(pairs)
        else:
            add(freqs, pairs)
    except TypeError as error:
        names = [column.field.name for column in columns]
        error.add_note(f"A vocabulary counts text, numbers or tuples. Check the tokens of {quoted(names)}.")
        raise


ADVICE = "Call finalize_fields() on the training split before the vocabulary is used."


@dataclass(eq=False)
class Candidate(Picklable):
    """Rows that may be the training split. A vocabulary that is used before being finalised counts its candidate."""

    columns: Sequence[FieldTokens]
    known: bool = False  # they are from a corpus's own training split
    ancestors: tuple["Candidate", ...] = ()  # the candidates that they were made from, and replace
    choice: str | None = None  # a digest of their indices, if they are the first part of a split
    divided: bool = False  # a slice or a filter of them exists, which may be the real training split
    splits: dict[str, "Candidate"] = field(default_factory=dict)

    def offer(self, *, whole: bool = True) -> "Candidate":
        """Register with the vocabularies. If not `whole`, it has held-out rows too, and replaces no ancestor."""
        for column in self.columns:
            vocab = column.field.vocab
            if vocab is not None and not vocab._finalized:
                offered = vocab._candidates
                others = [other for other in offered if other not in self.ancestors]
                if self not in offered and (whole or len(others) == len(offered)):
                    offered[:] = [*others, self]
        return self

    def split(self, columns: Sequence[FieldTokens], choice: str) -> "Candidate":
        """The first part of a split. The same split made twice is one candidate."""
        part = Candidate(columns, self.known, (*self.ancestors, self), choice)
        return self.splits.setdefault(choice, part).offer()


def training_columns(candidates: Sequence[Candidate]) -> Sequence[FieldTokens]:
    likely = [candidate for candidate in candidates if candidate.known] or candidates
    first = likely[0]
    if len(likely) > 1 or (first.divided and not first.known and first.choice is None):
        names = [one.field.name for one in first.columns if one.field.vocab and not one.field.vocab._finalized]
        raise FeedlineError(
            f"several datasets share the fields {quoted(names, 200)} (a slice or a filter makes one too), and none is "
            f"known to be the one that their vocabularies should count. {ADVICE}"
        )
    return first.columns


def finalize(fields: Iterable[Any], datasets: Sequence[Sequence[FieldTokens]], chosen: bool) -> None:
    """`chosen` says that the user named the datasets, and so gets a warning if they are not what is counted."""
    vocabs = {field.name: field.vocab for field in fields if field.vocab is not None}
    all_fixed = all(vocab._finalized for vocab in vocabs.values())
    for name, vocab in vocabs.items():
        described = f"the vocabulary of the field {quoted(name)}"
        if not vocab._finalized:
            if not any(column.field.vocab is vocab for columns in datasets for column in columns):
                raise ValueError(f"none of these datasets uses {described}")
            if chosen and vocab._eager:
                problem = "is eager, so it counts every dataset that was loaded with it, whichever are named here"
                warn(f"{described} {problem}. Remove eager=True, or call finalize_fields() without datasets.")
            vocab._finalize_from(datasets)
        elif chosen and (vocab._by_use or all_fixed):  # a pretrained vocabulary beside a new one is no mistake
            when = "at its first use" if vocab._by_use else "already"
            warn(f"{described} was finalised {when}, so these datasets are not counted. Call finalize_fields earlier.")


def count_eagerly(columns: Sequence[FieldTokens]) -> None:
    for vocab in {id(column.field.vocab): column.field.vocab for column in columns}.values():
        if vocab is not None and vocab._eager and not vocab._finalized:
            vocab._count(columns)
