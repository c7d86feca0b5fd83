"""Splitting CSV records into cells, and the cells into columns."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from feedline import compat
from feedline.columns import memory
from feedline.columns.column import Column, take
from feedline.columns.memory import Array
from feedline.errors import Place, quoted
from feedline.formats.cells import NULL, CellTally, Values, add_misfits, column_major, is_numeric, to_dates, with_nulls
from feedline.formats.csv.dates import parse_dates
from feedline.formats.records.parser import MOST_CELLS, Fault, Faults, Parser, Records, Tally, Types, rows_at_once
from feedline.formats.records.text import checked_strings, copy_spans, stray_line_end, strings
from feedline.kernels.parse.kinds import ANY_END, NO_BYTE

PLAIN_BYTES = 1 << 18  # with less text than this, the quicker kernel is not worth its time to compile
PLAIN_SYNTAX = re.compile(r"""[,;\t| ]["']?\.""")  # the delimiters, quotes and decimal mark that it can handle
_SEARCHED_BYTES = 1 << 23  # more than a chunk has, unless its table is very wide or a record very long
_COMPARED_BYTES = 64  # of a header, with all rows at once; only those that match are compared whole
QUOTES_ARE_TEXT = 'If quotes are plain text in this file, pass quote="".'
WHICH_QUOTING = 'Pass quote=\'"\' if quotes wrap cells in this file, or quote="" if they are plain text.'

_ESCAPED_QUOTES = 'If a backslash escapes a quote, as Spark writes them, pass escape="\\\\".'


class Cells(NamedTuple):
    """The results of `split_cells`."""

    starts: Array
    ends: Array
    styles: Array
    counts: Array


@dataclass(frozen=True)
class CsvParser(Parser):
    """`padded`: spaces follow each delimiter. `trailing`: a delimiter ends each row. `quotes_unknown`: the rows that
    were sampled have no quotes to tell whether quotes wrap cells, so a cell that begins with one is an error.
    `quotes_assumed`: nothing has shown that they do. `ignores_extra`: a row may have more cells than `names`.
    `watched` is the header's line, in Latin-1, if a row that repeats it gets a warning."""

    delimiter: str
    quote: str = '"'
    decimal: str = "."
    padded: bool = False
    trailing: bool = False
    quotes_unknown: bool = False
    header: bool = True
    names: tuple[str, ...] = ()
    escape: str = ""
    ignores_extra: bool = False
    date_format: str = ""
    quotes_assumed: bool = False
    guesses: tuple[str, ...] = field(default=(), compare=False)
    watched: str = field(default="", compare=False)

    __setstate__ = compat.restore

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.delimited import scan_lines

        rules = *self._rare_syntax, ANY_END, len(self.names) + self.trailing
        return scan_lines(data, final, *self._syntax, False, found, *rules)  # type: ignore[no-any-return]

    def unfinished(self, rest: bytes) -> str | None:
        if self.quote and self.quote.encode() in rest:
            return f"a quote opens a cell here, and none closes it. {self.quoting_advice(rest)}"
        return None

    def quoting_advice(self, raw: bytes) -> str:
        """For text whose quotes are not well formed."""
        escaped = not self.escape and f"\\{self.quote}".encode() in raw
        return f"{_ESCAPED_QUOTES} {QUOTES_ARE_TEXT}" if escaped else QUOTES_ARE_TEXT

    def doubt(self, records: Records) -> tuple[int, str] | None:
        if len(self.names) > 1:
            return (self._joined_lines(records) if self.quotes_assumed else None) or self._repeated_header(records)
        if (stray := stray_line_end(records)) is None:
            return None
        return stray[0], (
            "this row ends in another way than the rest, so a stray line end may have split a cell. If so, put the "
            f"cell in quotes, or read the file with Lines(newline={quoted(stray[1])})."
        )

    def _repeated_header(self, records: Records) -> tuple[int, str] | None:
        if not (line := self.watched.encode("latin-1")):
            return None
        spare = records.ends - records.starts - len(line)
        rows = np.flatnonzero((spare == 0) | (spare == len(BOM_UTF8)))  # each of the joined files may have had a mark
        for back, byte in enumerate(line[::-1][:_COMPARED_BYTES], 1):
            if not len(rows := rows[records.data[records.ends[rows] - back] == byte]):
                return None
        row = next((row for row in rows.tolist() if records.raw(row).removeprefix(BOM_UTF8) == line), None)
        problem = (
            "this row repeats the header, as where files were joined, and is read as data. Delete such lines. Or pass "
            "header=False if the first row is data too, or header=True to keep the later ones as rows."
        )
        return None if row is None else (row, problem)

    def _joined_lines(self, records: Records) -> tuple[int, str] | None:
        """The first record whose quotes join lines that are rows alike, if every line of all the records is a row."""
        if len(records.extent) > _SEARCHED_BYTES:
            return None
        width, last = len(self.names), records.raw(-1).count(b"\n")
        spanned = int(records.lines[-1] - records.lines[0]) + last + 1
        if spanned <= len(records):
            return None
        # In most files the first cell of several lines already shows that they are no rows.
        first = records.raw(int(np.append(np.diff(records.lines) > 1, True).argmax()))
        if any(line.strip() and self.delimiter.encode() not in line for line in first.split(b"\n", 9)):
            return None
        plain, found = replace(self, quote=""), np.empty((3, spanned), np.int64)
        count = plain.scan(records.extent, True, found)[0]
        lines = Records(records.extent, *found[:, :count])
        if count == len(records) or not plain._fits(plain.split(lines, 0).counts).all():
            return None
        firsts = np.append(lines.starts.searchsorted(records.starts - records.starts[0]), count)
        for row in np.flatnonzero(np.diff(firsts) > 1)[:100].tolist():
            texts = [lines.raw(line).decode(errors="replace") for line in range(firsts[row], firsts[row + 1])]
            columns = list(zip(*(text.split(self.delimiter)[:width] for text in texts), strict=False))
            # A program that quotes cells doubles the quotes in them, and a cell's second line is not like a row.
            forms = [{_form(cell) for cell in column} for column in columns if self.quote not in "".join(column)]
            if self.quote * 2 not in "".join(texts) and any(len(form) == 1 for form in forms):
                problem = f"quotes make one row of {len(texts):,} lines here, though each is a whole row without them."
                return row, f"{problem} {WHICH_QUOTING}"
        return None

    def split(self, records: Records, width: int) -> Cells:
        from feedline.kernels.parse.delimited import split_cells

        shape = (len(records), width)
        starts, ends = memory.empty((2, *shape), np.int64)
        cells = Cells(starts, ends, np.empty(shape, np.uint8), np.empty(len(records), np.int64))
        split_cells(records.data, records.starts, records.ends, *self._syntax, *cells, *self._rare_syntax)
        return cells

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        assert isinstance(tally, CellTally)
        rows, faults = self._long_enough(records)
        step = rows_at_once(len(self.names))
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            found = self._survey_some(records, some, tally, place)
            faults |= {int(some[row]): fault for row, fault in found.items()}
        return faults

    def _survey_some(self, records: Records, rows: Array, tally: CellTally, place: Callable[[int], Place]) -> Faults:
        records = records if len(rows) == len(records) else records[rows]
        cells, faults = self._checked_split(records)
        names = tally.schema.selected or self.names
        declared = {name: kind for name, kind in tally.schema.declared.items() if kind.kind not in ("", "str")}
        if declared := {name: declared[name] for name in names if name in declared}:
            self._convert(records, cells, declared, faults)
        values = Values(records.data, cells.starts, cells.ends, self._columns(names), self.decimal)
        values.kinds[:, list(faults)] = 0

        def cell(at: int) -> tuple[Place, bytes]:
            column, row = divmod(at, len(rows))
            return place(int(rows[row])), values.raw(column, row)

        tally.add(names, values.kinds.ravel(), np.arange(len(names)) * len(rows), cell)
        return faults

    def decode(self, records: Records, types: Types, dummies: bool = True) -> tuple[dict[str, Column], Faults]:
        if len(records) * len(self.names) <= MOST_CELLS or not (short := self._long_enough(records))[1]:
            return self._decode_plain(records, types) or self._decode_any(records, types)
        rows, faults = short
        rows = np.append(rows, min(faults))  # one short record gives the dummy row of them all
        columns, found = self._decode_any(records[rows], types)
        faults |= {int(rows[row]): fault for row, fault in found.items()}
        places = np.full(len(records), len(rows) - 1)
        places[rows[:-1]] = np.arange(len(rows) - 1)
        return {name: take(column, places) for name, column in columns.items() if dummies}, faults

    def _long_enough(self, records: Records) -> tuple[Array, Faults]:
        """The records with room for their delimiters, and the others' faults. A split record has every column."""
        short = records.ends - records.starts < len(self.names) - 1
        if not short.any():
            return np.arange(len(records)), {}
        rows = np.flatnonzero(short)
        counts = zip(rows.tolist(), self.split(records[rows], 0).counts.tolist(), strict=True)
        return np.flatnonzero(~short), {row: self._shape_fault(records, row, count) for row, count in counts}

    def _decode_any(self, records: Records, types: Types) -> tuple[dict[str, Column], Faults]:
        cells, faults = self._checked_split(records)
        return self._convert(records, cells, types, faults), faults

    def _decode_plain(self, records: Records, types: Types) -> tuple[dict[str, Column], Faults] | None:
        """A quicker way to the same result, where the file has only numbers, and nearly all are short and plain."""
        kinds = [types[name].kind if name in types else None for name in self.names]
        syntax = self.delimiter + self.quote + self.decimal
        numbers = set(kinds) <= {"float64", "int64"}
        if len(records.data) < PLAIN_BYTES or not numbers or not PLAIN_SYNTAX.fullmatch(syntax) or self.delimiter[1:]:
            return None
        from feedline.kernels.parse.plain_rows import parse_plain_rows

        whole = np.array([kind == "int64" for kind in kinds])
        floats, unusual = column_major(len(kinds), len(records), np.float64), np.empty(len(records) // 16 + 2, np.int64)
        count = parse_plain_rows(
            records.data, records.starts, records.ends, ord(self.delimiter), whole, floats, unusual
        )
        if count < 0:
            return None
        others, faults = self._decode_any(records[unusual[:count]], types) if count else ({}, {})
        if faults or not all(isinstance(column, np.ndarray) for column in others.values()):
            return None
        floats[:, unusual[:count]] = 0
        columns: dict[str, Column] = {}
        for name, place in zip(types, self._columns(list(types)), strict=True):
            columns[name] = values = floats[place, : len(records)].astype(types[name].kind, copy=False)
            if count:
                values[unusual[:count]] = others[name]
        return columns, {}

    @property
    def _syntax(self) -> tuple[int, int, bool]:
        return self.delimiter.encode()[0], ord(self.quote) if self.quote else NO_BYTE, self.padded

    @property
    def _rare_syntax(self) -> tuple[Array | None, int | None]:
        more = self.delimiter.encode()[1:]
        return np.frombuffer(more, np.uint8) if more else None, ord(self.escape) if self.escape else None

    def cell_text(self, data: Array, starts: Array, ends: Array, styles: Array) -> tuple[Array, Array]:
        """As `copy_spans`, for cells that `split` has found."""
        return copy_spans(data, starts, ends, styles, self._syntax[1], ord(self.escape) if self.escape else NO_BYTE)

    def _fits(self, counts: Array) -> Array:
        extra = counts - len(self.names)
        fits: Array = (extra >= 0) & (self.ignores_extra | (extra <= self.trailing))
        return fits

    def _columns(self, names: Iterable[str]) -> list[int]:
        places = {name: column for column, name in enumerate(self.names)}
        return [places[name] for name in names]

    def _checked_split(self, records: Records) -> tuple[Cells, Faults]:
        width = len(self.names)
        cells = self.split(records, width + self.trailing)
        wrong = cells.counts < width if self.ignores_extra else cells.counts != width
        if self.trailing and not self.ignores_extra:
            wrong &= (cells.counts != width + 1) | (cells.ends[:, -1] > cells.starts[:, -1])
        faults = {
            row: self._shape_fault(records, row, int(cells.counts[row])) for row in np.flatnonzero(wrong).tolist()
        }
        if self.quotes_unknown:
            opens = (records.data.take(cells.starts, mode="clip") == ord('"')) & (cells.ends > cells.starts)
            for row in np.flatnonzero(opens.any(axis=1)).tolist():
                faults[row] = Fault(f"a cell begins with a quote, as none in the first rows does. {WHICH_QUOTING}")
        return cells, faults

    def _shape_fault(self, records: Records, row: int, count: int) -> Fault:
        raw, width = records.raw(row), len(self.names)
        found = quoted(raw[:200].decode(errors="replace"))
        if lines := raw.count(b"\n"):
            found += f", which quotes make one record of {lines + 1:,} lines"
        if count < 0:
            problem = f"a cell goes on after its closing quote, in {found}. Double a quote within quotes."
            return Fault(f"{problem} {self.quoting_advice(raw)}", self.names[-count - 1] if -count <= width else None)
        if self.trailing and count == width + 1:
            problem = f"found a value after the last column, where the first rows have none, in {found}."
            return Fault(f'{problem} Fix the line, name that column in the header, or pass extra_cells="ignore".')
        advice = [f"Fix the line, and quote any cell that holds {quoted(self.delimiter)}."]
        if self.quote and (lines or f"\\{self.quote}".encode() in raw):
            advice.append(self.quoting_advice(raw))
        if count > width:
            advice.append('To drop the cells after the last column, pass extra_cells="ignore".')
        if count == width + 1 and self.header:
            advice.append("If the first column has no name, as R writes it, pass header=False and skip_rows=1.")
        if 1 < count < width and not self.header:
            advice.append('For just the cells that all rows have, choose them with columns= and extra_cells="ignore".')
        advice.append("If no line fits, set delimiter=, or pass over lines above the header with skip_rows=.")
        return Fault(
            f"expected {width} {'cell' if width == 1 else 'cells'}, found {count}, in {found}. {' '.join(advice)}"
        )

    def _convert(self, records: Records, cells: Cells, types: Types, faults: Faults) -> dict[str, Column]:
        places = dict(zip(types, self._columns(list(types)), strict=True))
        picks = {name: pick for pick, name in enumerate(n for n in types if types[n].kind not in ("str", "bytes"))}
        if picks:
            values = Values(records.data, cells.starts, cells.ends, [places[name] for name in picks], self.decimal)
        malformed = list(faults)
        columns: dict[str, Column] = {}
        for name, kind in types.items():
            misfit = None
            if is_numeric(kind):
                numbers, missing, misfit = values.convert(picks[name], kind)
                if missing is not None:
                    missing[malformed] = False
                columns[name] = with_nulls(numbers, missing)
            else:
                starts, ends, styles = (array[:, places[name]] for array in cells[:3])
                text = self.cell_text(records.data, starts, ends, styles)
                if kind.kind == "bytes":
                    columns[name] = strings(*text, binary=True)
                elif kind.kind == "str":
                    columns[name] = checked_strings(*text, None, name, faults)
                else:
                    dates = checked_strings(*text, values.kinds[picks[name]] & NULL != 0, name, faults)
                    columns[name], misfit = (
                        parse_dates(dates, kind.kind, self.date_format) if self.date_format else to_dates(dates, kind)
                    )
            if misfit is not None:
                pick = picks[name]
                shown = partial(_shown, values, pick)
                add_misfits(faults, misfit, values.kinds[pick], name, kind, shown, "str", self.date_format)
        return columns


def _form(cell: str) -> str:
    """The cell with "0" for each number and "a" for each word."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"-?\d+(\.\d+)?", "0", cell))


def _shown(values: Values, pick: int, row: int) -> str:
    return quoted(values.raw(pick, row)[:200].decode(errors="replace"))
