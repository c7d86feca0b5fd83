"""Pieces of arrays: their headers count the rows, and a plain `.npy` is cut anywhere between two."""

import numpy as np

from feedline.columns.memory import Array
from feedline.formats.arrays.format import ArrayOpener
from feedline.formats.format import FileReader
from feedline.formats.pieces.cutter import END, FILE, Cutter, Piece, even_ranges, may_cut


class ArrayCutter(Cutter):
    """A piece has the share of its file's rows that it has of the bytes."""

    @property
    def scans(self) -> bool:
        return False

    def uncounted(self) -> Array:
        return even_ranges(self.sizes, self.step, np.array([self._is_cut(n) for n in range(len(self.files))]))

    def counted(self, number: int) -> list[Piece]:
        table = even_ranges(self.sizes[number : number + 1], self.step, self._is_cut(number))
        table[:, FILE] = number
        pieces = [Piece(*entry) for entry in table.tolist()]
        pieces = [piece._replace(rows=len(self._rows(piece))) for piece in pieces]
        return [piece for piece in pieces if piece.rows] or [Piece(number, 0, END, self.files[number].size, 0)]

    def open(self, piece: Piece, state: list[int] | None) -> FileReader:
        rows = self._rows(piece)
        return self._arrays.open(piece.file, state or [rows.start], rows.stop)

    @property
    def _arrays(self) -> ArrayOpener:
        assert isinstance(self.opener, ArrayOpener)
        return self.opener

    def _is_cut(self, number: int) -> bool:
        return may_cut(self.files[number]) and self.files[number].name.endswith(".npy")

    def _rows(self, piece: Piece) -> range:
        count, size = self._arrays.count(piece.file), max(1, self.files[piece.file].size)
        return range(count * piece.start // size, count * min(piece.stop, size) // size)
