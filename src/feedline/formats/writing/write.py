"""`write`: from rows to files, which appear together or not at all."""

import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any, Literal

from feedline import arguments
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.progress import progress
from feedline.data.stream import Stream
from feedline.errors import DataError, quoted, warn
from feedline.executors.executor import Workers
from feedline.formats.format import Format
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.tokens import Tokens
from feedline.formats.writing.blocks import blocks_of, computed_by_workers, computed_here
from feedline.formats.writing.dealing import deal
from feedline.formats.writing.own_shards import write_own_shards
from feedline.formats.writing.target import Target
from feedline.storage.remote.address import checked_options


def write(
    source: Any,
    path: str | os.PathLike[str],
    format: Format | None = None,
    *,
    shards: int = 1,
    storage_options: Mapping[str, Any] | None = None,
    num_workers: int | None = None,
    executor: Literal["auto", "threads", "processes", "ray"] = "auto",
    shard_by: Literal["rows", "files"] = "rows",
    key: str | None = None,
) -> list[str]:
    """Save rows as TFRecord, Parquet, Arrow, JSONL or Megatron's tokens, in constant memory. Returns the files' paths.

    The files appear only when all of them are whole, and replace any of the same names.

    Args:
        source: A Dataset, a Stream, or anything that `as_dataset` takes.
        path: The file, or its URL. A last suffix of .gz, .zst, .bz2 or .xz compresses it. Beside each .bin comes its
            .idx; the rows must then have one column, of token ids.
        format: Such as `TFRecord(compression="GZIP")` or `Tokens("uint16")`. By default the suffix chooses it.
        shards: How many files to make. Read in order, those of a Dataset give its rows in order.
        storage_options: For the fsspec driver of a URL. The files are made in the cache folder, then uploaded.
        num_workers: How many workers compute the rows, as in `DataLoader`. But with `shard_by="rows"` and no
            `executor`, the calling thread does by default.
        executor: What the workers are: "threads", "processes" or "ray". With "auto" and `num_workers`, they are
            processes if any Python of yours runs.
        shard_by: With "rows", this process reads and writes, and the shards have equal numbers of rows: a Stream's
            are dealt to all of them as they arrive. With "files", one worker makes each shard from start to end, and
            reads only that shard's pieces of the files, so shards differ in size. Finished ones wait in a hidden
            folder beside `path`, where the same call finds them after a kill or an error.
        key: With `shard_by="files"` after a user's function, whose changes feedline cannot see, finished shards are
            kept only under a key. Change it when the function changes.

    >>> import feedline as fl
    >>> fl.write({"x": [1, 2, 3]}, "train.parquet", shards=2)
    ['train-00000-of-00002.parquet', 'train-00001-of-00002.parquet']
    >>> fl.read("train-*").column("x")
    array([1, 2, 3])
    >>> fl.write({"input_ids": [[5, 6], [7]]}, "corpus.bin", fl.Tokens("uint16"))
    ['corpus.bin', 'corpus.idx']
    """
    if isinstance(source, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise TypeError('write takes the rows, then the path, as in fl.write(fl.read("a.csv"), "a.parquet")')
    target = Target.of(path, format, arguments.whole("shards", shards, least=1), checked_options(storage_options))
    write_to(target, source if isinstance(source, Stream) else as_dataset(source), num_workers, executor, shard_by, key)
    return [target.destination.shown(name) for name in target.files]


def write_to(
    target: Target, rows: Dataset | Stream, num_workers: Any, executor: Any, shard_by: Any, key: Any = None
) -> int:
    """Returns the count of rows."""
    by_files = arguments.one_of("shard_by", shard_by, "rows", "files") == "files"
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key must be a string, not {quoted(key)}")
    if key is not None and not by_files:
        raise ValueError('key names the finished shards that a restart keeps. Give shard_by="files" too, or no key')
    format = target.format
    target.encoder(rows._traits)  # which checks the format's options
    if not isinstance(format, Tokens) and (
        columns := format.features if isinstance(format, TFRecord) else format.columns
    ):
        rows = rows.keep(*columns)
    chosen = num_workers is not None or executor != "auto"
    workers = Workers.chosen(
        num_workers if chosen or by_files else 0, executor, rows._traits.user_code, rows._traits.objects
    )
    if by_files and workers.count > (shards := len(target.shards)):
        if num_workers is not None or (chosen and shards == 1):
            warn(
                f'with shard_by="files" a worker makes a whole shard, so shards={shards} leaves workers idle. '
                "Ask for more shards."
            )
        workers = Workers(shards, workers.kind)
    if by_files and isinstance(rows, Dataset):
        _require_rows(len(rows), target)
    try:
        return write_own_shards(rows, target, workers, key) if by_files else _write_dealt(rows, target, workers)
    finally:
        workers.release()


def _write_dealt(rows: Dataset | Stream, target: Target, workers: Workers) -> int:
    pieces = computed_by_workers(rows, workers) if workers.count else computed_here(rows, len(target.shards))
    with (
        target.destination.staged(target.files) as folder,
        closing(target.encoder(rows._traits)) as encoder,
        progress(f"writing {target.shown}", len(rows) if isinstance(rows, Dataset) else None) as advance,
    ):
        outputs = [target.output(folder, shard) for shard in target.shards]
        count = deal(rows, blocks_of(pieces, advance), encoder, outputs)
        _require_rows(count, target)
    return count


def _require_rows(count: int, target: Target) -> None:
    if count < (shards := len(target.shards)):
        found = f"only {count:,} rows for {shards:,} shards. Ask for fewer" if count else "no rows"
        raise DataError(f"nothing was written, since the source has {found}.", path=target.shown)
