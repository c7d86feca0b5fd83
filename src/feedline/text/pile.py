"""Gathering the blocks of a field's tokens, which several threads have coded, each with a lexicon of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.spans import Spans, offsets_of
from feedline.text.lexicons import Objects, Words
from feedline.text.specials import Special
from feedline.text.tokens import Tokens, joined


class Piece(NamedTuple):
    """A block of rows, back to back, in the codes of a lexicon that is still growing."""

    lexicon: Words | Objects
    codes: Array
    lengths: Array
    single: Array
    raw: list[Any] | None


def piece(lexicon: Objects, rows: list[Any], raw: list[Any] | None) -> Piece:
    """From rows that are each a list of tokens, or a single one."""
    if list not in set(map(type, rows)):
        return Piece(lexicon, lexicon.codes([rows]), np.ones(len(rows), np.int64), np.ones(len(rows), bool), raw)
    single = np.array([type(row) is not list for row in rows], bool)
    lists = [row if type(row) is list else [row] for row in rows]
    return Piece(lexicon, lexicon.codes(lists), np.array(list(map(len, lists)), np.int64), single, raw)


class Pile:
    """Pieces, in the order of their rows. `specials` are yet to be applied, and only begin or end a row."""

    def __init__(self, specials: Sequence[Special] = ()) -> None:
        self._specials = specials
        self._codes, self._used = np.empty(0, np.int32), 0
        self._pieces: list[tuple[int, Piece]] = []

    def add(self, piece: Piece) -> "Pile":
        first, self._used = self._used, self._used + len(piece.codes)
        if self._used > len(self._codes):
            # Generously, since pages that are never written cost nothing.
            old, self._codes = self._codes, np.empty(4 * self._used, np.int32)
            self._codes[:first] = old[:first]
        self._codes[first : self._used] = piece.codes
        self._pieces.append((first, piece._replace(codes=piece.codes[:0].copy())))
        return self

    def finish(self) -> Tokens:
        lexicons = {id(piece.lexicon): piece.lexicon for _, piece in self._pieces}
        words = [lexicon for lexicon in lexicons.values() if isinstance(lexicon, Words)]
        places = {id(other): words[0].absorb(other) for other in words}
        tokens: list[Any] = words[0].tokens if words else []
        for key, lexicon in lexicons.items():
            if isinstance(lexicon, Objects):
                places[key] = np.arange(len(tokens), len(tokens) + len(lexicon.tokens), dtype=np.int32)
                tokens += lexicon.tokens
        self._codes.resize(self._used, refcheck=False)  # no view of it exists yet
        codes, parts = self._codes, []
        for first, (lexicon, _, lengths, single, raw) in self._pieces:
            spans = Spans(codes, first + offsets_of(lengths)[:-1], lengths)
            parts.append((Tokens([], spans, single, raw), places[id(lexicon)]))
        frame: list[Any] = [None]
        for special in self._specials:
            frame = special.apply(frame)
        middle = frame.index(None)
        return joined(tokens, parts, frame[:middle], frame[middle + 1 :], None if self._specials else codes)
