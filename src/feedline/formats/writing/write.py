"""`write`: dealing a source's rows to shards, which appear together or not at all."""

import errno
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from feedline import arguments
from feedline.data.adapters import as_dataset
from feedline.data.dataset import Dataset
from feedline.data.progress import progress
from feedline.data.stream import Stream
from feedline.errors import DataError, Place, at_row, blamed, quoted
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.detect import BY_SUFFIX
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.writing.blocks import blocks
from feedline.formats.writing.encoders import BatchEncoder, Encoder, ExampleEncoder, JsonEncoder, rows_of, shifted
from feedline.formats.writing.output import Output
from feedline.storage.names import COMPRESSIONS, SHARD, data_suffix
from feedline.storage.paths import items_of
from feedline.storage.remote.address import Address, checked_options, is_url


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
    options, (name,) = checked_options(storage_options), items_of(path)
    rows = source if isinstance(source, Stream) else as_dataset(source)
    address = Address.parse(name, options) if is_url(name) else None
    target = Path("".join(address.parts[-1:])) if address else Path(name).expanduser()
    format = _format(target, format)
    encoder = _encoder(format, varying=rows._traits.user_code)
    if names := format.features if isinstance(format, TFRecord) else format.columns:
        rows = rows.keep(*names)
    compression = _compression(target, format)
    shards = arguments.whole("shards", shards, least=1)
    if address is None:
        entries = {old.name: old.is_dir() for old in target.parent.iterdir()} if target.parent.is_dir() else {}
        files = shard_names(target, shards, entries, lambda name: str(target.parent / name))
        target.parent.mkdir(parents=True, exist_ok=True)
        _save(rows, encoder, [target.with_name(file) for file in files], compression, name)
        return [str(target.with_name(file)) for file in files]

    from feedline.storage.remote.upload import Destination

    destination = Destination(address)
    files = shard_names(target, shards, destination.entries, destination.shown)
    with destination.staged(files) as folder:
        _save(rows, encoder, [folder / file for file in files], compression, address.name)
    return list(map(destination.shown, files))


def _save(rows: Dataset | Stream, encoder: Encoder, paths: list[Path], compression: str | None, name: str) -> None:
    outputs = [Output(each.absolute(), compression) for each in paths]
    with ExitStack() as stack:
        for output in outputs:
            stack.callback(output.discard)
        stack.callback(encoder.close)
        _fill(rows, encoder, outputs, name)
        for output in outputs:
            output.publish()


def _format(path: Path, format: object) -> TFRecord | JSONL | ColumnarFormat:
    chosen = BY_SUFFIX.get(data_suffix(path.name), str)() if format is None else format
    if isinstance(chosen, TFRecord | JSONL | ColumnarFormat):
        return chosen
    if format is None:
        raise ValueError(f"{path} must end in .tfrecord, .parquet, .arrow or .jsonl, or else give a format")
    raise TypeError(f"format must be TFRecord(), Parquet(), Arrow() or JSONL(), not {quoted(format)}")


def _encoder(format: TFRecord | JSONL | ColumnarFormat, varying: bool) -> Encoder:
    if isinstance(format, ColumnarFormat):
        return BatchEncoder(format, varying)
    return ExampleEncoder(format) if isinstance(format, TFRecord) else JsonEncoder(format)


def _compression(path: Path, format: Format) -> str | None:
    named = COMPRESSIONS.get(path.suffix.lower())
    asked = format.compression.lower() if isinstance(format, TFRecord) and format.compression else named
    if named not in (None, asked):
        raise ValueError(f"{path} is named as {named} data, but the format asks for {asked}. Change one of them.")
    if asked == "zlib" and not isinstance(format, TFRecord):
        raise ValueError(f"only TFRecord files are compressed with bare zlib. End {path} in .gz instead.")
    return asked


def shard_names(path: Path, shards: int, entries: Mapping[str, bool], shown: Callable[[str], str]) -> list[str]:
    """`entries` says of each name that is beside `path` whether it is a folder."""
    if path.name in ("", "..") or entries.get(path.name):
        raise IsADirectoryError(errno.EISDIR, "Name a file in this folder", shown(path.name))
    cut = path.name.lower().rfind(suffix) if (suffix := data_suffix(path.name)) in BY_SUFFIX else len(path.name)
    if cut == len(path.name) and path.suffix.lower() in COMPRESSIONS:
        cut = len(path.stem)
    stem, ending = path.name[:cut], path.name[cut:]
    names = [path.name] if shards == 1 else [f"{stem}-{number:05}-of-{shards:05}{ending}" for number in range(shards)]
    pattern = re.compile(re.escape(stem) + SHARD + re.escape(ending))
    if stale := set(filter(pattern.fullmatch, entries)) - set(names):
        problem = "Shards of another count are there, and would be read with the new files. Delete those like"
        raise FileExistsError(errno.EEXIST, problem, shown(min(stale)))
    return names


def _fill(rows: Dataset | Stream, encoder: Encoder, outputs: list[Output], name: str) -> None:
    total = len(rows) if isinstance(rows, Dataset) else None
    done = finished = 0

    def finish(stop: int) -> int:
        for output in outputs[finished:stop]:
            encoder.finish(output)
            output.spill(last=True)
        return max(finished, stop)

    with progress(f"writing {name}", total) as advance, closing(blocks(rows, advance)) as source:
        for block in source:
            encoder.see(block)
            for number, (start, stop) in enumerate(pairwise(_edges(done, len(block), total, len(outputs)))):
                if start < stop:
                    finished = finished if total is None else finish(number)
                    try:
                        with shifted(done + start):
                            encoder.add(rows_of(block, start, stop), outputs[number])
                    except DataError as error:
                        raise _pointed(error, rows) from None
                    outputs[number].spill()
            done += len(block)
    if done < len(outputs):
        found = f"only {done:,} rows for {len(outputs):,} shards. Ask for fewer" if done else "no rows"
        raise DataError(f"nothing was written, since the source has {found}.", path=name)
    finish(len(outputs))


def _edges(done: int, count: int, total: int | None, shards: int) -> list[int]:
    """Where to cut the next `count` rows. With no total, each shard gets as many as if they were dealt one by one."""
    if total is not None:
        return [min(count, max(0, number * total // shards - done)) for number in range(shards + 1)]
    shares = (len(range(number, done + count, shards)) - len(range(number, done, shards)) for number in range(shards))
    return list(accumulate(shares, initial=0))


def _pointed(error: DataError, rows: Dataset | Stream) -> DataError:
    if (index := blamed(error)) is None:
        return error
    return (rows._locate(index) if isinstance(rows, Dataset) else Place(None, "row", index)).mark(at_row(error, None))
