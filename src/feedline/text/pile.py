"""Gathering blocks of rows, which were coded apart, as by several threads, into rows that have one lexicon."""

import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.spans import Spans, offsets_of
from feedline.text.coders import Objects, Words
from feedline.text.lexicon import Lexicon
from feedline.text.specials import Special
from feedline.text.tokens import Tokens


class Piece(NamedTuple):
    """A block of rows in the codes of `coder`. Unless that is `Words`, `news` are the tokens that it first met here."""

    coder: object
    news: list[Any]
    codes: Spans
    single: Array
    raw: list[Any] | None


def piece_of(coder: Objects, rows: list[Any], raw: list[Any] | None) -> Piece:
    """From rows that are each a list of tokens, or a single one."""
    if list in set(map(type, rows)):
        single = np.array([type(row) is not list for row in rows], bool)
        lists = [row if type(row) is list else [row] for row in rows]
        lengths = np.array(list(map(len, lists)), np.int64)
    else:
        single, lists, lengths = np.ones(len(rows), bool), [rows], np.ones(len(rows), np.int64)
    codes = Spans.packed(coder.codes(lists), lengths)
    return Piece(coder, coder.news(), codes, single, raw)


class Pile:
    """Takes pieces in the order of their rows. The `specials`, which may only begin or end a row, are put in here."""

    def __init__(self, specials: Sequence[Special] = ()) -> None:
        frame: list[Any] = [None]
        for special in specials:
            frame = special.apply(frame)
        self._before, self._around = frame.index(None), len(frame) - 1
        self._objects = [token for token in frame if token is not None]
        self._words: Words | None = None
        # For each other coder, by its id: the place among the objects of each of its codes.
        self._places: defaultdict[int, array.array[int]] = defaultdict(lambda: array.array("i"))
        self._codes, self._used = np.empty(0, np.int32), 0
        self._pieces: list[Piece] = []

    def add(self, piece: Piece) -> None:
        from feedline.kernels.codes import look_up, spread

        rows, framed = piece.codes, ~piece.single
        offsets = self._used + offsets_of(rows.lengths + framed * self._around)
        places = offsets[:-1] + framed * self._before
        self._make_room(int(offsets[-1]))
        if isinstance(piece.coder, Words):
            self._words = piece.coder
            spread(rows.values, rows.starts, rows.lengths, places, self._codes)
        else:
            look_up(rows.values, rows.starts, rows.lengths, self._learn(piece), places, self._codes)
        self._pieces.append(piece._replace(news=[], codes=Spans(np.empty(0, np.int32), places, rows.lengths)))

    def finish(self) -> Tokens:
        self._codes.resize(self._used, refcheck=False)  # no view of it exists yet
        pieces, raw = self._pieces, None
        lexicon = self._merged()
        single = np.concatenate([np.zeros(0, bool), *(piece.single for piece in pieces)])
        lengths = np.concatenate([np.zeros(0, np.int64), *(piece.codes.lengths for piece in pieces)])
        rows = Spans.packed(self._codes, lengths + ~single * self._around)
        for special in range(self._around):
            edges = rows.starts if special < self._before else rows.starts + lengths
            self._codes[edges[~single] + special] = lexicon.word_count + special
        if any(piece.raw is not None for piece in pieces):
            raw = [value for piece in pieces for value in piece.raw or [None] * len(piece.single)]
        return Tokens(lexicon, rows, single, raw)

    def _merged(self) -> Lexicon:
        """The one lexicon, to which the codes are changed where it differs from their coder's."""
        from feedline.kernels.codes import look_up

        if self._words is None:
            return Lexicon(self._objects)
        words, word_places = self._words.distinct()
        lexicon = Lexicon(self._objects, words)
        object_places = np.arange(lexicon.word_count, len(lexicon), dtype=np.int32)
        for coder, _, rows, _, _ in self._pieces:
            if (table := word_places if coder is self._words else object_places) is not None:
                look_up(self._codes, rows.starts, rows.lengths, table, rows.starts, self._codes)
        return lexicon

    def _learn(self, piece: Piece) -> Array:
        """Returns the place among the objects of each code of the piece's coder."""
        places = self._places[id(piece.coder)]
        places.extend(range(len(self._objects), len(self._objects) + len(piece.news)))
        self._objects += piece.news
        return np.frombuffer(places, np.int32)

    def _make_room(self, size: int) -> None:
        if size > len(self._codes):
            # Generously, since pages that are never written cost nothing. Resizing would lose NumPy's huge pages.
            old, self._codes = self._codes, np.empty(4 * size, np.int32)
            self._codes[: self._used] = old[: self._used]
        self._used = size
