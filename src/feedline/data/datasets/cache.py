"""Computing a dataset's rows once."""

import os
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from feedline.columns.block import Block, Columns
from feedline.columns.layout import Layout, Name
from feedline.columns.memory import Array
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.stored import Stored, is_whole, read_note, write_blocks
from feedline.data.datasets.table import Table
from feedline.data.identity import Identity, digest
from feedline.data.request import Request
from feedline.data.source import Traits
from feedline.errors import quoted
from feedline.storage.publish import build_once


class Cached(Dataset):
    """Computed rows, which a loader state still takes for the dataset that they were computed from."""

    def __init__(self, rows: Dataset, source: Dataset, signature: str | None = None) -> None:
        self._rows = rows
        self._source_identity = source._identity()
        self._saved_as = signature
        self._traits = Traits(classes=source._traits.classes, pads=source._traits.pads, bulky=source._traits.bulky)

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Block:
        return self._rows._fetch(request)

    def _only(self, names: Collection[Name]) -> Dataset:
        return self._rows._only(names)

    def _lengths(self, indices: Array) -> Array | None:
        return self._rows._lengths(indices)

    def _identity(self) -> Identity:
        return self._source_identity

    def _signature(self) -> str:
        return self._saved_as or self._rows._signature()


def cache(dataset: Dataset, folder: str | os.PathLike[str] | None, key: str | None, workers: int | None) -> Dataset:
    scanning.refuse_random(dataset, "cache")
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key must be a string, not {quoted(key)}")
    if folder is None:
        if key is not None:
            raise ValueError("key names a cache in a folder: give the folder too, or leave the key out")
        return Cached(Table.compact(scanning.whole(dataset, "caching", workers=workers)), dataset)
    if key is None and dataset._traits.user_code:
        raise ValueError(
            "these rows come from your own code, and feedline cannot see when that changes. Name its version, as in "
            'cache(folder, key="v1"), and change the key when you change the code.'
        )

    def build(path: Path) -> None:
        blocks: Iterator[Columns] = scanning.column_blocks(dataset, "caching", workers=workers)
        first = next(blocks, None) or dataset._sample()
        write_blocks(path, chain([first], blocks), note=first.layout and _written(first.layout))

    signature = digest(dataset._signature(), key)
    path = Path(folder).expanduser() / signature
    build_once(path, build, is_whole)
    written = read_note(path)
    # A user's class is not saved, since finding it again by name would run code on a file's say-so.
    layout = written and (dataset._sample().layout if _has_class(written) else _parsed(written))
    return Cached(Stored(path, layout), dataset, signature)


KINDS: dict[str, type | None] = {"dict": dict, "tuple": tuple, "value": None}


def _written(layout: Layout) -> dict[str, Any]:
    kind = next((name for name, kind in KINDS.items() if kind is layout.kind), "class")
    return {"kind": kind, "keys": layout.keys, "parts": [_written(part) for part in layout.parts], "name": layout.name}


def _parsed(written: dict[str, Any]) -> Layout:
    return Layout(
        KINDS[written["kind"]], tuple(written["keys"]), tuple(map(_parsed, written["parts"])), written["name"]
    )


def _has_class(written: dict[str, Any]) -> bool:
    return written["kind"] == "class" or any(map(_has_class, written["parts"]))
