"""The shards' names, and which rows go to each."""

import errno
import re
from contextlib import closing
from itertools import accumulate, pairwise
from pathlib import Path

from feedline.data.dataset import Dataset
from feedline.data.progress import progress
from feedline.data.stream import Stream
from feedline.errors import DataError, Place, at_row, blamed
from feedline.formats.detect import BY_SUFFIX
from feedline.formats.writing.blocks import blocks
from feedline.formats.writing.encoders import Encoder, rows_of, shifted
from feedline.formats.writing.output import Output
from feedline.storage.destination import Destination
from feedline.storage.names import SHARD, data_suffix, named_compression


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


def deal(rows: Dataset | Stream, encoder: Encoder, outputs: list[Output], name: str) -> None:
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
