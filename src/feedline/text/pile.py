"""Gathering blocks of rows, which were coded apart, as by several threads, into rows that have one lexicon."""

import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.spans import Spans, offsets_of
from feedline.text.coders import Objects, Words, unpacked
from feedline.text.lexicon import Lexicon
from feedline.text.specials import Special
from feedline.text.tokens import Tokens

FIRST_CODES = 1 << 20  # enough for NumPy to ask for huge pages; those that are never written cost nothing


class Piece(NamedTuple):
    """A block of rows in the codes of `coder`. `news` are the tokens that it has met since its last piece."""

    coder: object
    news: list[Any] | bytes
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
        self._words = Words()  # gives one code to a word that several coders meet
        # For each coder, by its id: the place in the lexicon of each of its codes.
        self._places: defaultdict[int, array.array[int]] = defaultdict(lambda: array.array("i"))
        self._codes, self._used = np.empty(FIRST_CODES, np.int32), 0
        self._pieces: list[Piece] = []

    def add(self, piece: Piece) -> None:
        from feedline.kernels.codes import look_up

        table, rows, framed = self._learn(piece.coder, piece.news), piece.codes, ~piece.single
        lengths = rows.lengths + framed * self._around
        offsets = self._used + offsets_of(lengths)
        self._make_room(int(offsets[-1]))
        look_up(rows.values, rows.starts, rows.lengths, table, offsets[:-1] + framed * self._before, self._codes)
        for code in range(self._around):
            edges = offsets[:-1] if code < self._before else offsets[1:] - self._around
            self._codes[edges[framed] + code] = code
        self._pieces.append(piece._replace(news=[], codes=Spans(np.empty(0, np.int32), offsets[:-1], lengths)))

    def finish(self) -> Tokens:
        pieces, raw = self._pieces, None
        self._codes.resize(self._used, refcheck=False)  # no view of it exists yet
        lengths = np.concatenate([np.zeros(0, np.int64), *(piece.codes.lengths for piece in pieces)])
        single = np.concatenate([np.zeros(0, bool), *(piece.single for piece in pieces)])
        if any(piece.raw is not None for piece in pieces):
            raw = [value for piece in pieces for value in piece.raw or [None] * len(piece.single)]
        return Tokens(Lexicon(self._objects, self._words.news()), Spans.packed(self._codes, lengths), single, raw)

    def _learn(self, coder: object, news: list[Any] | bytes) -> Array:
        """Returns the place in the lexicon of each of the coder's codes."""
        if isinstance(news, bytes):
            places = len(self._objects) + self._words.codes(news)
        else:
            if news and (words := self._words.news()):  # they keep their places, which are now among the objects
                self._objects, self._words = self._objects + unpacked(words), Words()
            places = np.arange(len(self._objects), len(self._objects) + len(news), dtype=np.int32)
            self._objects += news
        self._places[id(coder)].frombytes(places.tobytes())
        return np.frombuffer(self._places[id(coder)], np.int32)

    def _make_room(self, size: int) -> None:
        if size > len(self._codes):
            # In place, so that a large block is remapped and not copied. NumPy would zero the new pages if it could.
            self._codes.flags.writeable = False
            self._codes.resize(2 * size, refcheck=False)
            self._codes.flags.writeable = True
        self._used = size
