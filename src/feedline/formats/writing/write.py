"""`write`: from rows to files, which appear together or not at all."""

import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from feedline import arguments
from feedline.data.adapters import as_dataset
from feedline.data.stream import Stream
from feedline.errors import quoted
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.detect import BY_SUFFIX
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.writing.encoders import BatchEncoder, Encoder, ExampleEncoder, JsonEncoder
from feedline.formats.writing.output import Output
from feedline.formats.writing.shards import deal, shard_names
from feedline.storage.destination import destination_of
from feedline.storage.names import data_suffix, named_compression
from feedline.storage.remote.address import checked_options

Writable = TFRecord | JSONL | ColumnarFormat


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
    encoder = _encoder(format, varying=rows._traits.user_code)
    if columns := format.features if isinstance(format, TFRecord) else format.columns:
        rows = rows.keep(*columns)
    compression = _compression(shown, format)
    names = shard_names(destination, arguments.whole("shards", shards, least=1))
    with destination.staged(names) as folder, closing(encoder):
        deal(rows, encoder, [Output(folder / name, compression) for name in names], shown)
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


def _encoder(format: Writable, varying: bool) -> Encoder:
    if isinstance(format, ColumnarFormat):
        return BatchEncoder(format, varying)
    return ExampleEncoder(format) if isinstance(format, TFRecord) else JsonEncoder(format)


def _compression(path: str, format: Format) -> str | None:
    named = named_compression(path)
    asked = format.compression.lower() if isinstance(format, TFRecord) and format.compression else named
    if named not in (None, asked):
        raise ValueError(f"{path} is named as {named} data, but the format asks for {asked}. Change one of them.")
    if asked == "zlib" and not isinstance(format, TFRecord):
        raise ValueError(f"only TFRecord files are compressed with bare zlib. End {path} in .gz instead.")
    return asked
