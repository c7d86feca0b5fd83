"""The tokens of one field in every row, stored as ragged codes."""

import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, holder, offsets_of, ranges
from feedline.data.pickling import Picklable
from feedline.text.coders import ObjectCoder, WordCoder, join_words, split_words
from feedline.text.specials import Special

FEW_CODES = 1 << 16
MAPPED_CODES = 1 << 24  # malloc gives so large an array back to the system, while it keeps those of up to 32 MB


@dataclass(frozen=True, eq=False)
class Lexicon(Picklable):
    """The token of each code: first the `words`, then the `objects`. None is a missing value.

    The words are distinct, and kept as UTF-8 with a space after each: most are too rare for a vocabulary, and never
    need to become strings. An object may equal another token. A lexicon may hold tokens that no row has.
    """

    objects: list[Any]
    words: bytes = b""

    def __len__(self) -> int:
        return self.word_count + len(self.objects)

    @property
    def word_count(self) -> int:
        return len(self._word_starts) - 1

    @property
    def distinct(self) -> bool:
        """Whether no two tokens can be equal."""
        return bool(self.words) and all(isinstance(token, Special) for token in self.objects)

    @cached_property
    def tokens(self) -> list[Any]:
        return split_words(self.words) + self.objects

    def at(self, codes: Array) -> list[Any]:
        """The tokens of these codes, without decoding all the other words."""
        count = self.word_count
        chosen = codes[codes < count]
        starts, ends = self._word_starts[chosen], self._word_starts[chosen + 1]
        words = split_words(np.frombuffer(self.words, np.uint8)[ranges(starts, ends - starts)].tobytes())
        if len(words) == len(codes):
            return words
        word = iter(words).__next__
        return [word() if code < count else self.objects[code - count] for code in codes.tolist()]

    def numbers(self, stoi: Mapping[Any, int], unknown: int) -> Array:
        """`stoi.get(token, unknown)` for each token."""
        numbers = np.array([stoi.get(token, unknown) for token in self.objects], np.int64)
        return np.append(self._word_numbers(stoi, unknown), numbers) if self.words else numbers

    def _word_numbers(self, stoi: Mapping[Any, int], unknown: int) -> Array:
        sought = {token: number for token, number in stoi.items() if type(token) is str or _is_text(token)}
        if " ".join(sought).split() != list(sought):  # some are empty, or have white space
            sought = {token: number for token, number in sought.items() if token.split() == [token]}
        count = self.word_count
        coder = WordCoder(size=count + len(sought))
        coder.codes(self.words)  # added first, so that each gets the code that it has here
        numbers = np.full(count + len(sought), unknown, np.int64)
        numbers[coder.codes(join_words(sought))] = np.fromiter(sought.values(), np.int64)
        return numbers[:count]

    @cached_property
    def _word_starts(self) -> Array:
        return np.append(0, 1 + np.flatnonzero(np.frombuffer(self.words, np.uint8) == ord(" ")))


def _is_text(token: Any) -> bool:
    return isinstance(token, str) and not isinstance(token, Special)


class CodeCounts(NamedTuple):
    """Codes in the order of their first appearance, the rows where that is, and how often each occurs."""

    codes: Array
    rows: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class TokenRows(Picklable):
    """Row `i` is the lexicon's tokens for `codes[i]`: a list, or where `single[i]` one bare token, such as a label."""

    lexicon: Lexicon
    codes: Spans
    single: Array
    raw: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.single)

    def take(self, rows: Array) -> "TokenRows":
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
        from feedline.kernels.words import look_up

        spans = self.codes[rows]
        if table.ndim > 1 or table.dtype not in (np.int64, np.float64):
            return Spans.packed(table[spans.gathered().values], spans.lengths)
        offsets = offsets_of(spans.lengths)
        out = memory.empty(int(offsets[-1]), table.dtype)
        look_up(spans.values, spans.starts, spans.lengths, table.view(np.int64), offsets, out.view(np.int64))
        return Spans(out, offsets[:-1], spans.lengths)

    def first_with(self, rows: Array, marked: Array) -> tuple[int, int] | None:
        """The position in `rows` of the first row with a code for which `marked[code]` is set, and that code."""
        spans = self.codes[rows]
        codes = spans.gathered().values
        found = np.flatnonzero(marked[codes])
        return (holder(spans.lengths, found[0]), int(codes[found[0]])) if len(found) else None

    def counted(self) -> CodeCounts:
        from feedline.kernels.words import count

        counts, order, rows = np.zeros((3, len(self.lexicon)), np.int64)
        found = count(self.codes.values, self.codes.starts, self.codes.lengths, counts, order, rows)
        return CodeCounts(order[:found], rows[:found], counts[order[:found]])


class CodedBlock(NamedTuple):
    """Rows in the codes of `coder`. `new_tokens` are those that it first met here; a WordCoder keeps its own."""

    coder: object
    new_tokens: list[Any]
    codes: Spans
    single: Array
    raw: list[Any] | None


def coded_block(coder: ObjectCoder, rows: list[Any], raw: list[Any] | None) -> CodedBlock:
    """Code rows that are each a list of tokens, or one bare token."""
    if list in set(map(type, rows)):
        single = np.array([type(row) is not list for row in rows], bool)
        lists = [row if type(row) is list else [row] for row in rows]
        lengths = np.array(list(map(len, lists)), np.int64)
    else:
        single, lists, lengths = np.ones(len(rows), bool), [rows], np.ones(len(rows), np.int64)
    codes = Spans.packed(coder.codes(lists), lengths)
    return CodedBlock(coder, coder.new_tokens(), codes, single, raw)


class TokenMerger:
    """Joins the blocks of several coders, added in row order, and puts `specials` (BOS, EOS) around each row."""

    def __init__(self, specials: Sequence[Special] = ()) -> None:
        template: list[Any] = [None]
        for special in specials:
            template = special.apply(template)
        self._before, self._specials = template.index(None), len(template) - 1
        self._objects = [token for token in template if token is not None]
        self._words: WordCoder | None = None
        # For each coder but the WordCoder, by its id: the index in `_objects` of each of its codes.
        self._places: defaultdict[int, array.array[int]] = defaultdict(lambda: array.array("i"))
        self._codes, self._used = np.empty(0, np.int32), 0
        self._blocks: list[CodedBlock] = []

    def add(self, block: CodedBlock) -> None:
        from feedline.kernels.words import look_up, spread

        rows, is_list = block.codes, ~block.single
        offsets = self._used + offsets_of(rows.lengths + is_list * self._specials)
        places = offsets[:-1] + is_list * self._before
        self._make_room(int(offsets[-1]))
        if isinstance(block.coder, WordCoder):
            self._words = block.coder
            spread(rows.values, rows.starts, rows.lengths, places, self._codes)
        else:
            look_up(rows.values, rows.starts, rows.lengths, self._add_tokens(block), places, self._codes)
        self._blocks.append(block._replace(new_tokens=[], codes=Spans(np.empty(0, np.int32), places, rows.lengths)))

    def finish(self) -> TokenRows:
        self._codes.resize(self._used, refcheck=False)  # no view of it exists yet
        blocks, raw = self._blocks, None
        lexicon = self._merge_lexicons()
        single = np.concatenate([np.zeros(0, bool), *(block.single for block in blocks)])
        lengths = np.concatenate([np.zeros(0, np.int64), *(block.codes.lengths for block in blocks)])
        rows = Spans.packed(self._codes, lengths + ~single * self._specials)
        for special in range(self._specials):
            edges = rows.starts if special < self._before else rows.starts + lengths
            self._codes[edges[~single] + special] = lexicon.word_count + special
        if any(block.raw is not None for block in blocks):
            raw = [value for block in blocks for value in block.raw or [None] * len(block.single)]
        return TokenRows(lexicon, rows, single, raw)

    def _merge_lexicons(self) -> Lexicon:
        """Make one lexicon for all blocks, and rewrite their codes to match it."""
        from feedline.kernels.words import look_up

        if self._words is None:
            return Lexicon(self._objects)
        words, word_places = self._words.distinct()
        lexicon = Lexicon(self._objects, words)
        object_places = np.arange(lexicon.word_count, len(lexicon), dtype=np.int32)
        for coder, _, rows, _, _ in self._blocks:
            if (table := word_places if coder is self._words else object_places) is not None:
                look_up(self._codes, rows.starts, rows.lengths, table, rows.starts, self._codes)
        return lexicon

    def _add_tokens(self, block: CodedBlock) -> Array:
        """Add the block's new tokens to `_objects`. Returns the index there of each code of its coder."""
        places = self._places[id(block.coder)]
        places.extend(range(len(self._objects), len(self._objects) + len(block.new_tokens)))
        self._objects += block.new_tokens
        return np.frombuffer(places, np.int32)

    def _make_room(self, size: int) -> None:
        if size > len(self._codes):
            # Pages that are never written cost no memory. A new array, since `resize` would lose NumPy's huge pages.
            room = 4 * size if size < FEW_CODES else max(4 * size, MAPPED_CODES)
            old, self._codes = self._codes, np.empty(room, np.int32)
            self._codes[: self._used] = old[: self._used]
        self._used = size
