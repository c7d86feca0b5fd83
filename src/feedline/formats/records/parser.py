"""The two steps that a format of records supplies: finding the records in bytes, and decoding them to columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline.columns import memory
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.origins import NONE, Origins
from feedline.errors import Place
from feedline.storage.file import File


@dataclass(frozen=True, eq=False)
class Records:
    """Record `i` is `data[starts[i] : ends[i]]`, and begins on line `lines[i]` of its file.

    If they all come from one file, `offset` is where `data` begins in that file.
    """

    data: Array
    starts: Array
    ends: Array
    lines: Array
    offset: int = 0

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> "Records":
        return Records(self.data, self.starts[rows], self.ends[rows], self.lines[rows], self.offset)

    @property
    def nbytes(self) -> int:
        return len(self.extent)

    def raw(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].tobytes()

    @property
    def extent(self) -> Array:
        """The bytes from the first record to the last, for records that are in their file's order."""
        return self.data[self.starts[0] : self.ends[-1]]


def merged(parts: Sequence[Records]) -> Records:
    """The records of all the parts, in one buffer. Each part's must be in their file's order."""
    if len(parts) == 1:
        return parts[0]
    extents = [part.extent for part in parts]
    offsets = offsets_of([len(extent) for extent in extents])
    shifts = np.repeat(offsets[:-1] - [part.starts[0] for part in parts], [len(part) for part in parts])
    return Records(
        np.concatenate(extents, out=memory.empty(int(offsets[-1]), np.uint8)),
        np.concatenate([part.starts for part in parts]) + shifts,
        np.concatenate([part.ends for part in parts]) + shifts,
        np.concatenate([part.lines for part in parts]),
    )


# Reading that begins in the middle of a text counts its lines from here. They stay negative, and places give bytes.
UNKNOWN_LINE = -(1 << 48)


class Fault(NamedTuple):
    """What is wrong with one record."""

    problem: str
    column: str | None = None


Faults = dict[int, Fault]


class ColumnType(NamedTuple):
    """`kind` is a NumPy type's name, "str", "bytes" or "json". `listed`: each row is a list of those.

    `declared`: the user gave the type. `width` is the length that all the lists have. With `borrowed`, single values of
    bytes may be left in their records, as `BorrowedBytes`.
    """

    kind: str
    listed: bool = False
    declared: bool = False
    width: int | None = None
    borrowed: bool = False

    @property
    def _spelling(self) -> str:
        return "ColumnType(kind, listed, declared, width, loose=borrowed)"


Types = dict[str, ColumnType]

# The most cells (rows times columns) to decode at once. A short JSON record has a cell for every key that it lacks.
MOST_CELLS = 1 << 20
_WIDE_ROWS = 1024  # a block costs some calls for each column, so one of a wide table may have more cells
MAX_NAME_BYTES = 1 << 24  # of all the keys or features together


def rows_at_once(cells: int) -> int:
    """How many rows of this many cells to decode at once."""
    return max(1, MOST_CELLS // cells, min(_WIDE_ROWS, 8 * MOST_CELLS // cells))


def cells_in_row(types: Types) -> int:
    """How many cells each row takes, however short or bad its record is."""
    return sum(kind.width or 1 for kind in types.values())


def over_limit(what: str, count: int, most: int, name_bytes: int) -> str | None:
    """What is wrong, if anything, with this many keys or features, whose names have `name_bytes` together."""
    if count > most:
        return f"there are more than {most:,} {what}, the limit."
    if name_bytes > MAX_NAME_BYTES:
        return f"the names of the {what} take more than {MAX_NAME_BYTES >> 20} MiB, the limit."
    return None


class Tally(ABC):
    """What a survey has learnt of the columns so far."""

    @property
    def width(self) -> int:
        """How many columns it has seen, and at least 1."""
        return 1

    @abstractmethod
    def types(self) -> Types: ...

    def valueless(self) -> list[str]:
        """The columns whose type is only a default, since no value of theirs has shown it."""
        return []

    def warnings(self) -> list[str]:
        return []

    def end_file(self, file: File) -> None:  # noqa: B027
        """Raise if the file just surveyed does not go with the earlier ones."""


class Gap(ABC):
    """Bytes between records that hold none, however many they are."""

    @abstractmethod
    def pass_over(self, data: Array, final: bool) -> tuple[int | None, int]:
        """Take its next bytes. Returns where in `data` it ends, or None if not there, and the lines that it passed."""


class Parser(ABC):
    """How to read one file. It is a frozen dataclass of JSON values; files with equal parsers are decoded together."""

    unit: ClassVar[str] = "line"
    text: ClassVar[bool] = True
    guesses: tuple[str, ...] = ()  # warnings of what was taken from the first rows, and may be wrong

    @property
    def by_lines(self) -> bool:
        """Whether every line end ends a record, so that reading can begin at any byte."""
        return False

    @classmethod
    def place(cls, file: File, line: int, offset: int) -> Place:
        """Where a record is, for errors: its line in text, and otherwise its number and byte offset."""
        if line < 0:
            return Place(file.name, "byte", int(offset))
        return Place(file.name, cls.unit, int(line), None if cls.text else int(offset))

    @classmethod
    def origins(cls, files: Sequence[File], numbers: Array, lines: Array, offsets: Array) -> Origins:
        """As `place`, for records in the files with these `numbers`."""
        if len(lines) and lines.min() < 0:
            units, unknown = (cls.unit, "byte"), lines < 0
            sites, records = 2 * numbers + unknown, np.where(unknown, offsets, lines)
            return Origins.of(lambda site: Place(files[site // 2].name, units[site % 2], None), sites, records)
        return Origins.of(lambda n: Place(files[n].name, cls.unit, None), numbers, lines, NONE if cls.text else offsets)

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Parser":
        return cls(*(tuple(field) if isinstance(field, list) else field for field in fields))

    @abstractmethod
    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        """Find whole records from the start of `data`, which ends the file if `final`. See `scan_lines`."""

    def unfinished(self, rest: bytes) -> str | None:
        """What is wrong, if anything, with a file that has `rest` after its last whole record."""
        return None

    def gap(self, rest: Array) -> Gap | None:
        """The gap, if any, that begins with `rest`, in which `scan` has found no record."""
        return None

    def doubt(self, records: Records) -> tuple[int, str] | None:
        """A record that may not be one row, and why. They follow each other in a file. Every chunk is asked."""
        return None

    def warning(self, file: File, records: Records) -> str | None:
        """The `doubt`, with its place."""
        if (doubt := self.doubt(records)) is None:
            return None
        row, problem = doubt
        return str(self.place(file, records.lines[row], records.offset + records.starts[row]).error(problem))

    @abstractmethod
    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        """Add the good records to the tally, and return the bad ones."""

    @abstractmethod
    def decode(self, records: Records, types: Types, dummies: bool = True) -> tuple[dict[str, Column], Faults]:
        """Columns with a row for each record, and all the bad records.

        With `dummies`, a bad record's row holds arbitrary values. Without, one bad record makes the columns unusable:
        that spares a full row, which may be far larger than the record.
        """


class Start(NamedTuple):
    """Where a file's records begin, after any header."""

    parser: Parser
    offset: int = 0
    line: int = 1
