"""Columns of labels: numbering, counting and hashing them.

Text and integers go through a kernel. Arrow finds the distinct values of any other type, and of a few rows, and Python
then looks at each of those once.
"""

import datetime
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, dictionaries, values
from feedline.columns.column import Column, holds_sequences, row_values
from feedline.columns.memory import Array, read_only
from feedline.errors import DataError, call_each, outvote, quoted

MIXED_LABELS = "labels must all be text, or all numbers, or all lists of those. Give them one type with cast or a map."
SPELLED = (datetime.date, datetime.time, datetime.timedelta, Decimal)  # labels that JSON holds only as text
FEW = 256  # labels, for which loading a kernel does not pay


def label_array(column: Column) -> pa.Array:
    """A column of labels, or of lists of them, in Arrow."""
    if isinstance(column, pa.Array) and isinstance(column.type, pa.JsonType):
        column = arrow.to_objects(column)
    try:
        if holds_sequences(column) or (isinstance(column, np.ndarray) and column.dtype.kind in "iu"):
            column = arrow.to_arrow(column)
        array = column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        raise _mixed(column if isinstance(column, list) else []) from None
    if pa.types.is_nested(array.type.value_type if arrow.is_list(array.type) else array.type):
        raise DataError(MIXED_LABELS)
    return array


def _mixed(labels: list[Any]) -> DataError:
    """It names the rows whose labels differ in type from most."""
    kinds = {
        row: float if isinstance(own, Real) else type(own) for row, own in enumerate(labels) if not is_missing(own)
    }
    usual = max(counts := Counter(kinds.values()), key=counts.__getitem__, default=None)
    odd = {row: f"found {quoted(labels[row])}, but {MIXED_LABELS}" for row, kind in kinds.items() if kind is not usual}
    return outvote(odd) if odd else DataError(MIXED_LABELS)


def is_flat(column: object) -> bool:
    """Whether its type alone shows that each row has one label."""
    if isinstance(column, pa.Array):
        return arrow.is_text(column.type) or arrow.is_number(column.type)
    return isinstance(column, np.ndarray) and column.ndim == 1


def is_missing(label: Any) -> bool:
    return label is None or (isinstance(label, float | np.floating) and bool(label != label))


class _Runs(NamedTuple):
    """Labels as the kernels take them."""

    data: Array
    starts: Array
    stops: Array

    @classmethod
    def of(cls, array: pa.Array) -> "_Runs":
        """Of text, bytes, or integers that fit int64. What stands for a missing one is arbitrary."""
        if pa.types.is_integer(array.type):
            data = arrow.stored_numbers(array).astype(np.int64, copy=False).view(np.uint8)
            return cls.between(data, np.arange(0, len(data) + 1, 8))
        return cls.between(np.frombuffer(array.buffers()[2] or b"", np.uint8), arrow.byte_offsets(array))

    @classmethod
    def between(cls, data: Array, offsets: Array) -> "_Runs":
        offsets = read_only(offsets.astype(np.int64, copy=False))
        return cls(read_only(data), offsets[:-1], offsets[1:])


def _kind_of(array: pa.Array) -> type | None:
    """The Python type of its labels, if a `_Table` can hold them."""
    if arrow.is_text(array.type):
        return str
    return int if pa.types.is_integer(array.type) and array.type != pa.uint64() else None


class _Table:
    """Codes for distinct labels of one `kind`, in the order of their arrival. The kernel describes its arrays.

    A `WordTable` cannot hold labels: its words end at a space, and its kernel reads beyond the end of their text.
    """

    def __init__(self, kind: type) -> None:
        self._kind, self.size = kind, 0
        self._allocate(1 << 10, 1 << 13)

    def _allocate(self, size: int, room: int) -> None:
        self._slots, self._places = np.zeros(4 * size, np.uint64), np.zeros(size + 1, np.int64)
        self._text = np.empty(room, np.uint8)

    def codes(self, runs: _Runs, add: bool) -> Array:
        """Without `add`, a new label gets -1, and any number of threads may ask at once."""
        from feedline.kernels.labels import number

        codes, done = np.empty(len(runs.starts), np.int64), 0
        while True:
            table = self._slots, self._places, self._text, self.size
            count, self.size = number(runs.data, runs.starts[done:], runs.stops[done:], codes[done:], add, *table)
            if (done := done + count) == len(codes):
                return codes
            if self.size + 1 < len(self._places):
                self._text = np.concatenate([self._text, np.empty(3 * len(self._text), np.uint8)])
            else:
                held = _Runs.between(self._text, self._places)
                self._allocate(4 * self.size, len(self._text))
                self.size = 0
                self.codes(held, True)

    def labels(self) -> pa.Array:
        if self._kind is int:
            return arrow.to_arrow(self._text[: 8 * self.size].view(np.int64))
        buffers = [None, pa.py_buffer(self._places), pa.py_buffer(self._text)]
        return pa.Array.from_buffers(pa.large_string(), self.size, buffers)


class _Numbering(ABC):
    """A number for each label of an array, and `missing` where there is none.

    A dictionary's values are numbered rather than its rows, and only once, since the next rows mostly share it.
    """

    def __init__(self, missing: int) -> None:
        self._missing = missing
        self._last: tuple[pa.Array, Array] | None = None  # a dictionary, and its numbers

    @abstractmethod
    def _number(self, array: pa.Array) -> Array:
        """It may give anything for a missing label."""

    def __call__(self, array: pa.Array) -> Array:
        if not len(array):
            return np.zeros(0, np.int64)
        if not isinstance(array, pa.DictionaryArray):
            numbers = self._number(array)
        else:
            dictionary, last = array.dictionary, self._last
            if last is None or not dictionary.equals(last[0]):
                if not dictionaries.pays(len(dictionary), len(array)):
                    return self(dictionary.take(array.indices))
                last = self._last = pa.concat_arrays([dictionary]), self(dictionary)  # a copy, which holds no file open
            numbers = values.gathered(last[1], arrow.stored_numbers(array.indices))
        if array.null_count:
            numbers[arrow.missing_rows(array)] = self._missing
        return numbers


def _each_distinct(array: pa.Array, number: Callable[[pa.Array], Sequence[int] | Array]) -> Array:
    encoded = array.dictionary_encode(null_encoding="encode")
    return np.asarray(number(encoded.dictionary), np.int64)[arrow.stored_numbers(encoded.indices)]


def _spellings(label: Any) -> list[Any]:
    """What stands for a label in JSON: its texts by `str` and `isoformat`, or for a float32 its shortest digits."""
    if isinstance(label, float):
        # A whole number may be an id, whose neighbours are other labels.
        single = abs(label) < 1 << 23 and not label.is_integer() and float(np.float32(label)) == label
        return [float(str(np.float32(label)))] if single else []
    if not isinstance(label, SPELLED):
        return []
    return [str(label), label.isoformat()] if isinstance(label, datetime.date) else [str(label)]


class Lookup(_Numbering):
    """The place of each label among some classes, and `otherwise` for the rest. Its tables are built at first use.

    A date, a time or a decimal is the same label as its text, in the classes and in the rows. So is the float32 nearest
    to 0.1 the same as 0.1, which is how a request spells it.
    """

    def __init__(self, classes: Sequence[Any], otherwise: int) -> None:
        self._codes = {label: code for code, label in enumerate(classes)}
        if any(issubclass(kind, (float, *SPELLED)) for kind in set(map(type, classes))):
            texts = {text: code for code, label in enumerate(classes) for text in _spellings(label)}
            self._codes = texts | self._codes
        self._otherwise = otherwise
        self._tables: dict[type, tuple[_Table, Array] | None] = {}
        super().__init__(self._codes.get(None, otherwise))

    def _number(self, array: pa.Array) -> Array:
        # With no number for unknown labels, there are no more distinct ones than classes.
        many = len(array) > FEW and (self._otherwise >= 0 or len(self._codes) > FEW)
        if many and (kind := _kind_of(array)) and (found := self._table(kind)):
            table, numbers = found
            return numbers.take(table.codes(_Runs.of(array), False), mode="wrap")
        if len(array) <= FEW and _kind_of(array):
            return np.array(self._in_python(array), np.int64)
        return _each_distinct(array, self._in_python)

    def _in_python(self, array: pa.Array) -> list[int]:
        labels, codes = array.to_pylist(), self._codes
        if pa.types.is_temporal(array.type) or pa.types.is_decimal(array.type) or array.type == pa.float32():
            labels = [next((own for own in (label, *_spellings(label)) if own in codes), label) for label in labels]
        return [codes.get(label, self._otherwise) for label in labels]

    def _table(self, kind: type) -> tuple[_Table, Array] | None:
        """With the number for each code, and last that for -1. None if only Python can compare some of the classes."""
        if kind not in self._tables:
            own = {label: code for label, code in self._codes.items() if isinstance(label, str) == (kind is str)}
            own.pop(None, None)
            found = None
            if all(isinstance(label, kind) for label in own):
                with suppress(pa.ArrowException, OverflowError, UnicodeError):
                    table = _Table(kind)
                    table.codes(_Runs.of(pa.array(list(own), pa.large_string() if kind is str else pa.int64())), True)
                    found = table, np.array([*own.values(), self._otherwise], np.int64)
            self._tables[kind] = found
        return self._tables[kind]


class Counts:
    """How often each label occurs in the parts of a column. Missing ones are not counted."""

    def __init__(self) -> None:
        self._tables: dict[type, tuple[_Table, Array]] = {}
        self._others: Counter[Any] = Counter()

    def add(self, column: Column) -> None:
        array = label_array(column)
        array = array.flatten() if arrow.is_list(array.type) else array
        array = array.drop_null() if array.null_count else array
        if (kind := _kind_of(array)) and (len(array) > 4 * FEW or kind in self._tables or len(self._others) > FEW):
            from feedline.kernels.labels import tally

            table, seen = self._tables.get(kind) or (_Table(kind), np.zeros(0, np.int64))
            codes = table.codes(_Runs.of(array), True)
            if len(seen) < table.size:
                seen = np.concatenate([seen, np.zeros(table.size, np.int64)])
            tally(codes, seen)
            self._tables[kind] = table, seen
        elif len(array):
            labels, counts = (field.to_pylist() for field in array.value_counts().flatten())
            self._others.update({label: n for label, n in zip(labels, counts, strict=True) if not is_missing(label)})

    def at_least(self, times: int) -> tuple[list[Any], Array]:
        """The labels that occur so often, sorted, and their counts."""
        if len(self._tables) == 1 and not self._others:
            from pyarrow.compute import sort_indices

            ((table, counts),) = self._tables.values()
            codes = np.flatnonzero(counts >= times)
            labels = table.labels().take(arrow.to_arrow(codes))
            order = arrow.stored_numbers(sort_indices(labels))  # by UTF-8, which is Python's order too
            return labels.take(arrow.to_arrow(order)).to_pylist(), counts[codes[order]]
        total = self._others.copy()
        for table, counts in self._tables.values():
            total.update(dict(zip(table.labels().to_pylist(), counts.tolist(), strict=False)))
        try:
            found = [label for label in sorted(total) if total[label] >= times]
        except TypeError:
            raise DataError(MIXED_LABELS) from None
        return found, np.array([total[label] for label in found], np.int64)


def hashable_array(column: Column) -> pa.Array:
    """As `label_array`, but objects may mix text and numbers."""
    if isinstance(column, list) or (isinstance(column, pa.Array) and isinstance(column.type, pa.JsonType)):
        column = row_values(column)
        if not set(map(type, column)) <= {str, type(None)}:
            column = call_each(_as_bytes, column)
    try:
        return label_array(column)
    except UnicodeError:
        call_each(_as_bytes, row_values(column))  # which names the row
        raise


def _as_bytes(label: Any) -> Any:
    """The text of a label, or of each in a list. A whole float counts as an integer: a gap may have made it one."""
    if isinstance(label, list | tuple | np.ndarray):
        return [_as_bytes(item) for item in label]
    if isinstance(label, dict):
        raise DataError(f"{quoted(label)} is no label. Take one of its values in a map.")
    if is_missing(label) or isinstance(label, bytes):
        return label if isinstance(label, bytes) else None
    whole = isinstance(label, float | np.floating) and label.is_integer()
    try:
        return str(int(label) if whole else label).encode()
    except UnicodeError:
        raise DataError(f"{quoted(label)} cannot be written as UTF-8. Mend it in a map.") from None


class Hashing(_Numbering):
    """From 1 to `buckets - 1` for each label, and 0 for a missing one."""

    def __init__(self, buckets: int) -> None:
        super().__init__(0)
        self._buckets = buckets

    def _number(self, array: pa.Array) -> Array:
        from feedline.kernels.labels import murmur3

        if pa.types.is_integer(array.type):
            array = array.cast(pa.large_string())
        elif not arrow.is_bytes(array.type) and not arrow.is_text(array.type):
            return _each_distinct(array, self._spelled_out)
        hashes = np.empty(len(array), np.int64)
        murmur3(*_Runs.of(array), hashes)
        return 1 + hashes % (self._buckets - 1)

    def _spelled_out(self, array: pa.Array) -> Array:
        labels = row_values(arrow.from_arrow(array)) if arrow.is_number(array.type) else array.to_pylist()
        return self(pa.array(map(_as_bytes, labels), pa.large_binary()))
