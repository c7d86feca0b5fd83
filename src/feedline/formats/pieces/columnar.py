"""Pieces of Parquet and Arrow files: the row groups or batches whose middle lies in a range of bytes."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.pickling import cached_property
from feedline.data.wanted import Wanted
from feedline.formats.columnar.batches import BatchReader, Extent
from feedline.formats.columnar.footers import Footer
from feedline.formats.columnar.format import BatchOpener, ColumnarFormat
from feedline.formats.format import SAMPLE_FILES, FileReader
from feedline.formats.pieces import cutter
from feedline.formats.pieces.cutter import (
    END,
    UNKNOWN,
    Cutter,
    NoRows,
    Piece,
    firsts_of_ranges,
    kept,
    may_cut,
    table_of,
)
from feedline.storage.file import HEAD_BYTES, File
from feedline.storage.remote.address import is_url
from feedline.storage.remote.retries import map_concurrently

_SAMPLE_ROWS = 1000  # that tell whether a column's lists have one length, where the footer does not
_SMALL_BATCH_BYTES = 1 << 16  # smaller Arrow batches are fetched whole: a request for each column would cost more
_NO_COLUMNS = Wanted(frozenset())


class ColumnarCutter(Cutter):
    format: ColumnarFormat

    def __init__(self, format: ColumnarFormat, files: Sequence[File], wanted: Wanted | None) -> None:
        super().__init__(format, files, wanted)
        self._likely: int | None = None  # the length of the next footer
        self._footer = kept(self._read_footer)

    @cached_property
    def opener(self) -> BatchOpener:
        """From the first footer alone, unless only rows can tell a column's form."""
        footer = self._footer(0)
        if footer is None or not footer.rows.any() or _has_old_times(footer):
            return cast(BatchOpener, self.format._opener(self.files))
        with closing(self.format._reader(footer.file, None, None, Extent(None, 0, footer))) as reader:
            used = [field for field in reader.schema if self._wanted is None or field.name in self._wanted]
        varied, rows, size = _judged(footer, {field.name for field in used})
        unclear = Wanted(frozenset(field.name for field in used if _is_unclear(field, varied)))
        files = SAMPLE_FILES if unclear.only and footer.rows.sum() < _SAMPLE_ROWS else 1
        opener = BatchOpener(self.files, self.format._reader, sampler=partial(self._sample_reader, files, unclear))
        opener.measure(rows, size)
        return opener

    @property
    def scans(self) -> bool:
        return self._footer(self._first_filled) is None

    def sample(self) -> bytes:
        footer = self._footer(self._first_filled)
        return super().sample() if footer is None else footer.checksum.to_bytes(4, "little")

    def uncounted(self) -> Array:
        first = self._first_filled
        footer = self._footer(first)  # before the others, to tell how much of them to fetch
        if len(self.files) <= cutter.FEW_FILES:
            numbers = range(len(self.files))
            threads = len(numbers) if is_url(self.files[0].path) else 0
            table = table_of(
                piece for pieces in map_concurrently(self._listed, numbers, threads=threads) for piece in pieces
            )
            table[:, cutter.ROWS] = UNKNOWN
            return table
        if footer is None:
            return super().uncounted() if may_cut(self.files[first]) else self._even_ranges(self.step)
        # Ranges that are smaller than row groups would mostly be empty.
        usual = int(footer.sizes.max(initial=0) / max(1, footer.sizes.sum()) * footer.file.size)
        return self._even_ranges(max(self.step, usual))

    def counted(self, number: int) -> list[Piece]:
        if self._footer(number) is not None:
            return self._listed(number)
        file = self.files[number]
        with closing(self.format._reader(file, None, None, Extent(_NO_COLUMNS))) as reader:
            marks, rows = reader.marks()
        if not marks or not self.format._seeks(file):
            return [Piece(number, 0, END, file.size, rows, 0)]
        starts = list(marks)  # of an Arrow stream's batches
        firsts = [starts[at] for at in firsts_of_ranges(self._range_starts(number), np.array(starts)).tolist()]
        return self._between(number, [(start, marks[start], marks[start], 0) for start in firsts], rows)

    def open(self, piece: Piece, state: list[int] | None) -> FileReader:
        file, footer = self.files[piece.file], self._footer(piece.file)
        if footer is not None:
            first, stop = np.searchsorted(_middles(footer), [piece.start, piece.stop]).tolist()
            if not footer.rows[first:stop].any():
                return NoRows()
            state = state or [first, 0, int(footer.rows[:first].sum())]
            file, extent = self._fetching(footer, state[0], stop), Extent(self._wanted, stop, footer)
        elif piece.rows != UNKNOWN and (piece.start or piece.stop < END):
            state = state or [piece.start, 0, piece.first]
            file, extent = file.keeping((0, HEAD_BYTES)), Extent(self._wanted, piece.stop)
        elif piece.start:
            return NoRows()
        else:
            extent = Extent(self._wanted)
        return self.opener.open_part(file, state, extent)

    def checksum(self, piece: Piece, first: Any) -> int:
        footer = self._footer(piece.file)
        return 0 if footer is None else footer.checksum

    def _read_footer(self, number: int) -> Footer | None:
        footer = self.format._footer(self.files[number], self._likely if number else None)
        self._likely = self._likely if footer is None else footer.length
        return footer

    def _listed(self, number: int) -> list[Piece]:
        """The ranges that have rows, by the footer, each widened to the next."""
        file, footer = self.files[number], self._footer(number)
        if footer is None:
            return [Piece(number, 0, END, file.size)]
        middles, before = _middles(footer), offsets_of(footer.rows)
        firsts = firsts_of_ranges(self._range_starts(number), middles).tolist() or [0]
        marks = [(int(middles[at]) if at else 0, int(before[at]), int(before[at]), footer.checksum) for at in firsts]
        edges = _edges(footer)[[*firsts, len(middles)]].astype(np.int64)
        pieces = zip(self._between(number, marks, int(before[-1])), np.diff(edges).tolist(), strict=True)
        return [piece._replace(size=size) for piece, size in pieces]

    def _fetching(self, footer: Footer, first: int, stop: int) -> File:
        """Parquet's reader announces its column chunks itself. Arrow's reads the wanted columns as it goes."""
        if not isinstance(spans := footer.parsed, np.ndarray):
            return footer.file
        narrowed = self._wanted is not None and not all(name in self._wanted for name in self.opener.names)
        if narrowed and footer.sizes[first:stop].mean() > _SMALL_BATCH_BYTES:
            return footer.file
        return footer.file.expecting([(int(spans[first, 0]), int(spans[stop - 1, 1]))])

    def _sample_reader(self, files: int, unclear: Wanted, number: int, like: pa.Schema | None) -> BatchReader | None:
        if number >= files:
            return None
        if (footer := self._footer(number)) is None:
            return self.format._reader(self.files[number], like, None, Extent(unclear))
        stop = int(np.searchsorted(footer.rows.cumsum(), _SAMPLE_ROWS)) + 1 if unclear.only else 0
        return self.format._reader(footer.file, like, None, Extent(unclear, stop, footer))


def _edges(footer: Footer) -> Array:
    """Where the groups would begin and end, if they filled the file in proportion to their sizes."""
    edges = offsets_of(np.maximum(footer.sizes, 1))
    return edges * (footer.file.size / max(1, int(edges[-1])))


def _middles(footer: Footer) -> Array:
    edges = _edges(footer)
    return np.asarray((edges[:-1] + edges[1:]) / 2, np.int64)


def _has_old_times(footer: Footer) -> bool:
    """Whether it has INT96 times, whose unit the values decide."""
    leaves = () if isinstance(footer.parsed, np.ndarray) else footer.parsed.schema
    return any(leaf.physical_type == "INT96" for leaf in leaves)


def _is_unclear(field: pa.Field, varied: set[str]) -> bool:
    """Whether its lists may all have one length, or a later file may have the type that it lacks."""
    kind, leaf = field.type, arrow.leaf_type(field.type)
    return pa.types.is_null(leaf) or (
        arrow.is_number(leaf) and None in arrow.shape_of(kind) and field.name not in varied
    )


def _judged(footer: Footer, used: set[str]) -> tuple[set[str], int, int]:
    """By the first row group: the columns whose lists are known to differ in length, its rows, and their used bytes."""
    group = int((footer.rows > 0).argmax())
    rows = int(footer.rows[group])
    if isinstance(footer.parsed, np.ndarray):
        return set(), rows, int(footer.sizes[group])
    varied, size, metadata = set(), 0, footer.parsed.row_group(group)
    for leaf in range(metadata.num_columns):
        chunk = metadata.column(leaf)
        path = chunk.path_in_schema
        if chunk.num_values % rows and footer.parsed.schema.column(leaf).max_repetition_level == 1:
            varied.add(path.rsplit(".", 2)[0])
        if path in used or path.partition(".")[0] in used:
            size += max(chunk.total_uncompressed_size, 4 * chunk.num_values)
    return varied, rows, size
