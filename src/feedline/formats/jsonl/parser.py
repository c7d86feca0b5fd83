"""JSON records to columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.spans import Spans
from feedline.errors import Place, quoted
from feedline.formats.cells.values import GAP, add_misfits, is_number, to_dates, with_gaps
from feedline.formats.jsonl.fields import MAX_KEYS, Fields, TooManyKeys
from feedline.formats.jsonl.tally import JsonTally
from feedline.formats.records.parser import MOST_CELLS, ColumnType, Faults, Parser, Records, Tally, Types
from feedline.formats.records.text import checked_strings, copy_spans, strings, validity
from feedline.kernels.kinds import LIST, NESTED, NO_BYTE, TEXT


@dataclass(frozen=True)
class JsonParser(Parser):
    """`layout` is "lines", "list" (objects in brackets) or "objects" (indented, one after another).

    `selective`: keys that are no column are passed over, and not refused.
    """

    layout: str
    selective: bool

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.delimited import scan_lines
        from feedline.kernels.json_text import scan_objects

        if self.layout == "lines":
            count, used, lines = scan_lines(data, final, NO_BYTE, NO_BYTE, False, False, found)
        else:
            count, used, lines = scan_objects(data, found)
        return count, used, lines

    def unfinished(self, rest: bytes) -> str | None:
        rest = rest.strip().removeprefix(b",").strip()
        if self.layout == "lines" or rest == (b"]" if self.layout == "list" else b""):
            return None
        if not rest or rest.startswith(b"{"):
            return f"this {'object' if rest else 'list'} is never closed. The file may have been cut short."
        return f"expected a JSON object, found {quoted(rest[:200].decode(errors='replace'))}. Each row must be one."

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        assert isinstance(tally, JsonTally)
        schema, faults, start = tally.schema, {}, 0
        while start < len(records):
            # Fields take memory by rows times keys, and the keys are not known yet.
            count = min(MOST_CELLS // (len(tally.seen) + 1), 15 * start + 256)
            part = records[start : start + count]
            try:
                fields = Fields(part, schema.selected or tally.seen, "ignore" if self.selective else "add")
            except TooManyKeys:
                problem = (
                    f"the objects have more than {MAX_KEYS:,} keys, which is the limit. Choose some with columns=."
                )
                raise place(start).error(problem) from None
            for column, name in enumerate(fields.names):
                if kind := schema.type_of(name):
                    _convert(fields, column, kind)
            tally.add_fields(fields, partial(lambda offset, row: place(offset + row), start))
            faults.update({start + row: fault for row, fault in fields.faults.items()})
            start += count
        return faults

    def decode(self, records: Records, types: Types) -> tuple[dict[str, Column], Faults]:
        fields = Fields(records, types, "ignore" if self.selective else "refuse")
        return {name: _convert(fields, column, types[name]) for column, name in enumerate(types)}, fields.faults


def _convert(fields: Fields, column: int, kind: ColumnType) -> Column:
    name, kinds = fields.names[column], fields.kinds[column]
    missing: Array | None = kinds & GAP != 0
    misfit: Array | None = None
    if kind.listed:
        converted, misfit = _lists(fields, column, kind)
    elif is_number(kind):
        numbers, missing, misfit = fields.values.convert(column, kind)
        if missing is not None:
            missing[list(fields.faults)] = False
        converted = with_gaps(numbers, missing)
    elif kind.kind == "json":
        text = copy_spans(fields.records.data, fields.starts[:, column], fields.ends[:, column])
        converted = pa.ExtensionArray.from_storage(arrow.JSON, checked_strings(*text, missing, name, fields.faults))
    else:
        # A schema that asks for text gets numbers and booleans as they were written.
        misfit = kinds & (LIST | NESTED if kind.declared else 0xFFFF & ~(TEXT | GAP)) != 0
        text = _unescaped(fields, column)
        if kind.kind == "bytes":
            converted = strings(*text, missing, binary=True)
        else:
            converted = checked_strings(*text, missing, name, fields.faults)
        if kind.kind.startswith("datetime"):
            converted, misfit = to_dates(converted, kind)
    add_misfits(fields.faults, misfit, name, kind, partial(_shown, fields, column), "object")
    return converted


def _unescaped(fields: Fields, column: int) -> tuple[Array, Array]:
    from feedline.kernels.json_text import unescape_strings

    starts, ends = (np.ascontiguousarray(array[:, column]) for array in (fields.starts, fields.ends))
    out, offsets = memory.empty(int((ends - starts).sum()), np.uint8), np.empty(len(starts) + 1, np.int64)
    unescape_strings(fields.records.data, starts, ends, fields.kinds[column] == TEXT, out, offsets)
    return out, offsets


def _lists(fields: Fields, column: int, kind: ColumnType) -> tuple[Column, Array]:
    kinds = fields.kinds[column]
    misfit = kinds & (LIST | GAP) == 0
    if fields.item_values is not None:
        values, _, wrong = fields.item_values.convert(0, kind)
    else:
        with np.errstate(over="ignore"):
            values = fields.items[2].astype(kind.kind)  # a copy, which lets the much larger scratch space go
        wrong = None if values.itemsize == 8 and kind.kind != "uint64" else _changed(fields.items[2], values)
    if wrong is not None:
        misfit |= fields.lists_with(wrong, column)

    firsts = np.minimum(fields.firsts[:, column], len(values))
    spans = Spans(values, firsts, np.ascontiguousarray(fields.lengths[:, column]))
    missing = kinds & GAP != 0
    missing[list(fields.faults)] = False
    if missing.any():
        lists = arrow.to_arrow(spans)
        buffers = [validity(missing), lists.buffers()[1]]
        return pa.Array.from_buffers(lists.type, len(lists), buffers, children=[lists.values]), misfit
    if kind.width:
        good = ~misfit
        good[list(fields.faults)] = False
        if (spans.lengths[good] == kind.width).all():
            if good.all():
                return spans.gathered().values.reshape(-1, kind.width), misfit
            matrix = np.zeros((len(spans), kind.width), values.dtype)
            matrix[good] = spans[good].gathered().values.reshape(-1, kind.width)
            return matrix, misfit
    return spans, misfit


def _changed(ints: Array, values: Array) -> Array:
    wrong: Array = np.isinf(values) if values.dtype.kind == "f" else values != ints
    return wrong


def _shown(fields: Fields, column: int, row: int) -> str:
    text = fields.values.raw(column, row)[:200].decode(errors="replace")
    return "".join(char if char.isprintable() else " " for char in (text if len(text) <= 60 else text[:57] + "..."))
