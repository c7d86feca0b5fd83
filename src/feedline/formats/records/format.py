"""A format of records, as a Dataset (decoded into memory or the cache, or indexed in place) and as a stream."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from feedline.columns.block import Columns, join
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.datasets.stored import Stored, is_whole, write_blocks
from feedline.data.datasets.table import Table
from feedline.data.progress import progress
from feedline.data.streams.chunks import Chunk
from feedline.errors import DataError
from feedline.formats import decoded
from feedline.formats.decoded import Decoded, FileOffsets, Fingerprint, TooLarge
from feedline.formats.first_bytes import mistaken
from feedline.formats.format import PACKING, STRIDE_BYTES, Format, Opener, report
from feedline.formats.records.parser import (
    ColumnType,
    Fault,
    Faults,
    Parser,
    Records,
    Start,
    Tally,
    cells_in_row,
    merged,
    rows_at_once,
)
from feedline.formats.records.reader import CHUNK_RECORDS, RecordReader, chunk_bytes
from feedline.formats.records.survey import Findings, survey, type_late_columns
from feedline.formats.records.undecoded import (
    ENTRY,
    Index,
    Indexed,
    IndexWriter,
    Notes,
    Positions,
    RecordDecoder,
    Undecoded,
    decode,
    entries_of,
    open_index,
    read_notes,
)
from feedline.storage.compression import compression_of, is_utf8
from feedline.storage.file import File
from feedline.storage.publish import build_once, use
from feedline.storage.remote.address import is_url

_CELL_BYTES = 8  # a number, or the offset of a text
_FAULT_BYTES = 400  # the message of a bad record
MAX_CONVERTED_BYTES = 8 << 30
MAX_GROWTH = 256


class RecordFormat(Format):
    """In these hooks, `whole` is True for `read`, which may look at every record, and False for `stream`."""

    _parser_type: ClassVar[type[Parser]]

    @property
    def _encoding(self) -> str:
        return getattr(self, "encoding", "utf-8")

    @abstractmethod
    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        """The parser of the first file. The other files must agree with it."""

    def _start(self, file: File, first: Parser) -> Start:
        return Start(first, 0, 0)  # a binary file has no header, and its records count from 0

    @abstractmethod
    def _tally(self, whole: bool) -> Tally: ...

    def _survey(self, files: Sequence[File], each: Callable[[Records, int], None] | None = None) -> Findings:
        whole = each is not None
        try:
            run = partial(survey, files, self._encoding, self._first_parser(files, whole), self._start)
            findings = run(self._tally(whole), each)
        except DataError as error:
            file = next((file for file in files if file.name == error.path), None)
            if file and self._parser_type.text and (problem := mistaken(file, type(self).__name__, self._encoding)):
                raise DataError(problem, path=file.name, record=1) from None
            raise
        type_late_columns(findings, lambda: run(self._tally(whole), None, True), files[0])
        return findings

    def _read(self, files: Sequence[File]) -> Dataset:
        fingerprint = Fingerprint.of(self, files)
        in_place = is_utf8(self._encoding) and not any(map(compression_of, files))
        built = os.path.exists(_index_path(fingerprint)) if in_place else fingerprint.is_cached()  # noqa: PTH110
        if not built and (rows := _in_memory(self, files, fingerprint)) is not None:
            return rows
        return (_indexed if in_place else _cached)(self, files, fingerprint)

    def _opener(self, files: Sequence[File]) -> Opener:
        return RecordOpener(self, files)


def _in_memory(format: RecordFormat, files: Sequence[File], fingerprint: Fingerprint) -> Dataset | None:
    def decode_whole() -> tuple[Columns, Array, Faults, list[int], Sequence[str]]:
        entries: list[Array] = []
        findings = _survey_all(format, files, entries.append, decoded.SMALL_BYTES)
        row_bytes = ENTRY.itemsize + _CELL_BYTES * cells_in_row(findings.types)
        needed = sum(findings.counts) * row_bytes + findings.bad * _FAULT_BYTES
        _check_memory(findings.size, needed, decoded.SMALL_BYTES)
        faults: Faults = {}
        block = join(list(_decode_all(format, files, findings, faults))).to_columns()
        return block, np.concatenate(entries), faults, findings.counts, findings.warnings

    if (found := decoded.in_memory(files, fingerprint, decode_whole)) is None:
        return None
    block, entries, faults, counts, warnings = found
    report(warnings)
    positions = Positions(FileOffsets.of(files, counts), Index(entries), format._parser_type)
    return Decoded(Table(block), positions, faults, fingerprint)


def _check_memory(size: int, needed: int, limit: float) -> None:
    """`size` bytes of records need more when decoded: four times for one-digit cells, and far more for absent ones."""
    if size > limit or needed > 4 * (limit + size):
        raise TooLarge


def _index_path(fingerprint: Fingerprint) -> Path:
    return fingerprint.cache.with_suffix(".index")


def _indexed(format: RecordFormat, files: Sequence[File], fingerprint: Fingerprint) -> Dataset:
    def build(path: Path) -> None:
        with path.open("wb") as handle:
            writer = IndexWriter(handle)
            writer.finish(_notes(_survey_all(format, files, writer.add)))

    path = _index_path(fingerprint)
    notes = _open_cache(path, build, read_notes)
    parsers = [format._parser_type.from_json(fields) for fields in notes["parsers"]]
    types = {name: ColumnType(*fields) for name, fields in notes["types"].items()}
    decoder = RecordDecoder(parsers, np.array(notes["groups"]), types)
    return Indexed(_positions(format, files, path, notes), decoder, fingerprint)


def _cached(format: RecordFormat, files: Sequence[File], fingerprint: Fingerprint) -> Dataset:
    def build(folder: Path) -> None:
        folder.mkdir()
        with (folder / "index").open("wb") as handle:
            writer, faults = IndexWriter(handle), Faults()
            findings = _survey_all(format, files, writer.add)
            _check_disk(findings, files[0])
            write_blocks(folder / "rows", _decode_all(format, files, findings, faults))
            writer.finish(_notes(findings) | {"faults": list(faults.items())})

    folder = fingerprint.cache
    notes = _open_cache(
        folder, build, lambda folder: read_notes(folder / "index") if is_whole(folder / "rows") else None
    )
    faults = {index: Fault(*fault) for index, fault in notes["faults"]}
    return Decoded(Stored(folder / "rows"), _positions(format, files, folder / "index", notes), faults, fingerprint)


def _check_disk(findings: Findings, file: File) -> None:
    needed = sum(findings.counts) * _CELL_BYTES * cells_in_row(findings.types)
    if needed > MAX_CONVERTED_BYTES + MAX_GROWTH * findings.size:
        problem = (
            f"its rows lack most of the {len(findings.types):,} columns, and would take {needed / 2**30:,.0f} GiB when "
            f"converted. The limit is {MAX_CONVERTED_BYTES >> 30} GiB plus {MAX_GROWTH} times their own size. Read "
            "fewer columns, use stream, or unpack the file (text as UTF-8), so that it is read in place."
        )
        raise DataError(problem, path=file.name)


def _open_cache(path: Path, build: Callable[[Path], None], check: Callable[[Path], Notes | None]) -> Notes:
    """The notes of the cache at `path`, which is built first if `check` finds none."""
    use(path)
    notes = check(path)
    if notes is None:
        build_once(path, build, lambda path: check(path) is not None)
        notes = check(path)
    if notes is None:
        raise DataError("this cache was damaged or deleted as soon as it was built. Check the disk.", path=str(path))
    report(notes["warnings"])
    return notes


def _notes(findings: Findings) -> Notes:
    decoder = RecordDecoder.of([start.parser for start in findings.starts], findings.types)
    return {
        "counts": findings.counts,
        "parsers": [astuple(parser) for parser in decoder.parsers],  # type: ignore[call-overload]
        "groups": decoder.groups.tolist(),
        "types": findings.types,
        "warnings": findings.warnings,
    }


def _positions(format: RecordFormat, files: Sequence[File], path: Path, notes: Notes) -> Positions:
    index = open_index(path, sum(notes["counts"]))
    return Positions(FileOffsets.of(files, notes["counts"]), index, format._parser_type)


def _survey_all(
    format: RecordFormat, files: Sequence[File], keep: Callable[[Array], None], limit: float = float("inf")
) -> Findings:
    size = rows = 0

    def each(advance: Callable[[int], None], records: Records, first: int) -> None:
        nonlocal size, rows
        size, rows = size + len(records.extent), rows + len(records)
        _check_memory(size, rows * (ENTRY.itemsize + _CELL_BYTES), limit)
        keep(entries_of(records, first))
        advance(len(records.extent))

    total = None if compression_of(files[0]) else sum(file.size for file in files)
    with progress(f"scanning {files[0].name}", total) as advance:
        return format._survey(files, partial(each, advance))


def _decode_all(format: RecordFormat, files: Sequence[File], findings: Findings, faults: Faults) -> Iterator[Columns]:
    """Every record, decoded. The bad ones are added to `faults`."""
    done = 0
    with progress(f"reading {files[0].name}", sum(findings.counts)) as advance:
        for parser, records in _blocks(format, files, findings):
            block, found = decode(parser, records, findings.types, dummies=True)
            faults.update({done + row: fault for row, fault in found.items()})
            done += len(block)
            advance(len(block))
            yield block


def _blocks(format: RecordFormat, files: Sequence[File], findings: Findings) -> Iterator[tuple[Parser, Records]]:
    """The records, as many as to decode at once. Those of small files that share a parser are merged."""
    columns, most = len(findings.types), rows_at_once(cells_in_row(findings.types))
    parts: list[Records] = []
    parser, rows, size = findings.first, 0, 0
    for file, start in zip(files, findings.starts, strict=True):
        if parts and start.parser is not parser:
            yield parser, merged(parts)
            parts, rows, size = [], 0, 0
        parser = start.parser
        with RecordReader(file, format._encoding, start, columns) as reader:
            while (records := reader.read(most - rows)) is not None:
                parts.append(records)
                rows, size = rows + len(records), size + len(records.data)
                if rows == most or 2 * size >= chunk_bytes(columns):
                    yield parser, merged(parts)
                    parts, rows, size = [], 0, 0
    if parts:
        yield parser, merged(parts)


class RecordOpener(Opener):
    def __init__(self, format: RecordFormat, files: Sequence[File]) -> None:
        findings = format._survey(files)
        self._format, self._files, self._first, self._types = format, files, findings.first, findings.types
        self._starts = dict(enumerate(findings.starts))
        size = max(STRIDE_BYTES, chunk_bytes(len(self._types)))
        rows = size * sum(findings.counts) // max(1, findings.size)
        self.stride = max(1, min(rows, CHUNK_RECORDS, rows_at_once(len(self._types))))
        self.stride_bytes = max(STRIDE_BYTES, self.stride * findings.size // sum(findings.counts))
        self.warnings, self._doubted = findings.warnings, findings.doubt is not None
        self.quick = not is_url(files[0].path) and format._seeks(files[0])
        self.row_bytes = findings.size / max(1, sum(findings.counts))
        self.most_bytes = sum(file.size for file in files) * (1 if self.quick else PACKING)

    def start(self, number: int, file: File) -> Start:
        """Of the file with this number, which is read as `file` if it has to be."""
        if number not in self._starts:
            start = self._format._start(file, self._first)
            self._starts[number] = start._replace(parser=self._first) if start.parser == self._first else start
        return self._starts[number]

    def open(self, number: int, state: list[int] | None) -> RecordReader:
        start = self.start(number, self._files[number])
        return RecordReader(self._files[number], self._format._encoding, Start(start.parser, *(state or start[1:])))

    def join(self, pieces: Sequence[tuple[int, Records]], first: int) -> Chunk:
        parts = [(self._files[number], self._starts[number].parser, records) for number, records in pieces]
        for file, parser, records in parts:
            if not self._doubted and (warning := parser.warning(file, records)):
                self._doubted = True
                report([warning])
        return Chunk(Undecoded(parts, self._types), first)
