"""`write`: from rows to files, which appear together or not at all."""

import errno
import os
import re
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, closing
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline import arguments
from feedline.columns.block import Columns, join
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.datasets.table import Table
from feedline.data.origins import Origins
from feedline.data.progress import progress
from feedline.data.request import Request
from feedline.data.stream import Run, Stream
from feedline.data.streams.chunks import Chunk
from feedline.data.streams.sources import DatasetStream
from feedline.errors import DataError, quoted
from feedline.formats.detect import BY_SUFFIX
from feedline.formats.format import Format, for_width
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.writing.encoders import Encoder, OutputFile, Writable, counting_from, encoder_for, rows_of
from feedline.storage.destination import Destination, destination_of
from feedline.storage.file import SHARD, data_suffix, named_compression
from feedline.storage.remote.address import checked_options

PIECE_BYTES = 1 << 22  # fetched at once
BLOCK_BYTES = 1 << 25  # encoded at once, and so a row group of Parquet


class _Block(NamedTuple):
    """Some rows, and for a Stream's where they came from. A Dataset can be asked for that after an error."""

    columns: Columns
    origins: list[Origins]


def _joined(pieces: list[_Block]) -> _Block:
    columns = join([piece.columns for piece in pieces]).to_columns()
    return _Block(columns, [origins for piece in pieces for origins in piece.origins])


def _blocks(rows: Dataset | Stream, shards: int, advance: Callable[[int], None]) -> Generator[_Block, None, None]:
    waiting: list[_Block] = []
    names, size = None, 0
    # The blocks' sizes decide which shard gets each row of a Stream, and that must not change.
    widen = isinstance(rows, Dataset) or shards == 1
    with closing(_pieces(rows, widen)) as pieces:
        for piece, origins in pieces:
            names = names or list(piece.data)
            if piece.data.keys() != set(names):
                found = f"{quoted(names, 200)}, but later ones have {quoted(list(piece.data), 200)}"
                raise DataError(f"the first rows have the columns {found}. Give all the same, with None for a gap.")
            waiting.append(_Block(Columns({name: piece.data[name] for name in names}, len(piece)), origins))
            size += piece.nbytes
            advance(len(piece))
            if size >= BLOCK_BYTES:
                block, waiting, size = _joined(waiting), [], 0
                yield block
    if waiting:
        yield _joined(waiting)


def _pieces(rows: Dataset | Stream, widen: bool) -> Generator[_Block, None, None]:
    """The rows, about PIECE_BYTES at a time. The first piece is one row, since a row may be as large as an image."""
    count, most = 1, scanning.BLOCK if rows._traits.user_code else 16 * scanning.BLOCK
    stream = DatasetStream(rows) if isinstance(rows, Dataset) else rows
    with closing(stream._open(Run(batch_rows=scanning.BLOCK), None)) as cursor:
        while (chunk := cursor.read(count)) is not None:
            count = min(most, 4 * count)
            if len(indices := np.arange(len(chunk))):
                with blaming.pointing(chunk, indices):
                    piece = chunk._fetch(Request(indices)).to_columns()
                size = for_width(PIECE_BYTES, len(piece.data)) if widen else PIECE_BYTES
                count = max(1, min(count, size * len(piece) // max(1, piece.nbytes)))
                yield _Block(piece, [chunk._origins(Request(indices)).compact()] if stream is rows else [])


def shard_names(destination: Destination, shards: int) -> list[str]:
    name, entries = destination.name, destination.entries
    if name in ("", "..") or entries.get(name):
        raise IsADirectoryError(errno.EISDIR, "Name a file in this folder", destination.shown(name))
    stem = Path(name).stem if named_compression(name) else name
    if (suffix := data_suffix(name)) in BY_SUFFIX:
        stem = name[: name.lower().rfind(suffix)]
    ending = name.removeprefix(stem)
    names = [name] if shards == 1 else [f"{stem}-{number:05}-of-{shards:05}{ending}" for number in range(shards)]
    pattern = re.compile(re.escape(stem) + SHARD + re.escape(ending))
    if stale := set(filter(pattern.fullmatch, entries)) - set(names):
        problem = "Shards of another count are there, and would be read with the new files. Delete those like"
        raise FileExistsError(errno.EEXIST, problem, destination.shown(min(stale)))
    return names


def _write_shards(rows: Dataset | Stream, encoder: Encoder, outputs: list[OutputFile], name: str) -> None:
    total = len(rows) if isinstance(rows, Dataset) else None
    done = finished = 0

    def finish(stop: int) -> int:
        for output in outputs[finished:stop]:
            encoder.finish(output)
            output.save(last=True)
        return max(finished, stop)

    with progress(f"writing {name}", total) as advance, closing(_blocks(rows, len(outputs), advance)) as source:
        for block, origins in source:
            encoder.prepare(block)
            for number, (start, stop) in enumerate(pairwise(_shard_edges(done, len(block), total, len(outputs)))):
                if start < stop:
                    finished = finished if total is None else finish(number)
                    with _pointing(rows, _Block(block, origins), done), counting_from(start):
                        encoder.add(rows_of(block, start, stop), outputs[number])
                    outputs[number].save()
            done += len(block)
    if done < len(outputs):
        found = f"only {done:,} rows for {len(outputs):,} shards. Ask for fewer" if done else "no rows"
        raise DataError(f"nothing was written, since the source has {found}.", path=name)
    finish(len(outputs))


def _shard_edges(done: int, count: int, total: int | None, shards: int) -> list[int]:
    """Where each shard's part of the next `count` rows begins. With no `total`, every shard gets an even share."""
    if total is not None:
        return [min(count, max(0, number * total // shards - done)) for number in range(shards + 1)]
    shares = (len(range(number, done + count, shards)) - len(range(number, done, shards)) for number in range(shards))
    return list(accumulate(shares, initial=0))


def _pointing(rows: Dataset | Stream, block: _Block, first: int) -> AbstractContextManager[None]:
    """Makes an error about a row of the block say where that came from. `first` rows came before the block."""
    if isinstance(rows, Dataset):
        return blaming.pointing(rows, range(first, len(rows)))
    chunk = Chunk(Table(block.columns), first, lambda indices: Origins.joined(block.origins).take(indices))
    return blaming.pointing(chunk, range(len(chunk)))


def write(
    source: Any,
    path: str | os.PathLike[str],
    format: Format | None = None,
    *,
    shards: int = 1,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Save rows as TFRecord, Parquet, Arrow or JSONL, in constant memory, and return the files' paths.

    The files appear only when all of them are whole, and replace any of the same names.

    Args:
        source: A Dataset, a Stream, or anything that `as_dataset` takes.
        path: The file, or its URL. A last suffix of .gz, .zst, .bz2 or .xz compresses it.
        format: Such as `TFRecord(compression="GZIP")`. By default the suffix chooses it.
        shards: How many files to make, of equal numbers of rows. Read in order, those of a Dataset give its rows in
            order. A Stream's are dealt to all the shards as they arrive.
        storage_options: For the fsspec driver of a URL. The files are made in the cache folder, then uploaded.

    >>> import feedline as fl
    >>> fl.write({"x": [1, 2, 3]}, "train.parquet", shards=2)
    ['train-00000-of-00002.parquet', 'train-00001-of-00002.parquet']
    >>> fl.read("train-*").column("x")
    array([1, 2, 3])
    """
    if isinstance(source, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise TypeError('write takes the rows, then the path, as in fl.write(fl.read("a.csv"), "a.parquet")')
    destination = destination_of(path, checked_options(storage_options))
    shown = destination.shown(destination.name)
    rows = source if isinstance(source, Stream) else as_dataset(source)
    format = _format(shown, format)
    encoder = encoder_for(format, varying=rows._traits.user_code)
    if columns := format.features if isinstance(format, TFRecord) else format.columns:
        rows = rows.keep(*columns)
    compression = _compression(shown, format)
    names = shard_names(destination, arguments.whole("shards", shards, least=1))
    with destination.staged(names) as folder, closing(encoder):
        _write_shards(rows, encoder, [OutputFile(folder / name, compression) for name in names], shown)
    return [destination.shown(name) for name in names]


def _format(path: str, format: object) -> Writable:
    if format is None:
        kind = BY_SUFFIX.get(data_suffix(path))
        if kind is None or not issubclass(kind, Writable):
            raise ValueError(f"{path} must end in .tfrecord, .parquet, .arrow or .jsonl, or else give a format")
        format = kind()
    if not isinstance(format, Writable):
        raise TypeError(f"format must be TFRecord(), Parquet(), Arrow() or JSONL(), not {quoted(format)}")
    return format


def _compression(path: str, format: Format) -> str | None:
    named = named_compression(path)
    asked = format.compression.lower() if isinstance(format, TFRecord) and format.compression else named
    if named not in (None, asked):
        raise ValueError(f"{path} is named as {named} data, but the format asks for {asked}. Change one of them.")
    if asked == "zlib" and not isinstance(format, TFRecord):
        raise ValueError(f"only TFRecord files are compressed with bare zlib. End {path} in .gz instead.")
    return asked
