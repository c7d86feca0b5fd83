"""Computing a dataset's rows once."""

import json
import os
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from feedline.columns.block import Block, Columns, join
from feedline.columns.layout import Layout, Name
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.stored import DAMAGE, Stored, damaged, is_whole, read_note, write_blocks
from feedline.data.datasets.table import Table
from feedline.data.identity import Identity, digest
from feedline.data.origins import Origins
from feedline.data.pickling import Picklable, cached_property
from feedline.data.request import Request
from feedline.data.traits import Traits
from feedline.errors import DataError, Place, quoted, warn
from feedline.storage.publish import build_once

# Beside the rows, in a folder of version 2. The last three hold the fields of `Origins`.
SKIPPED, SITES, RUNS, BOUNDS = "skipped.json", "origin-sites.json", "origin-runs.npy", "origin-bounds.npy"
SKIPPED_BEFORE = "skipped-before.json"  # only after a flat_map, whose bad records a later run does not meet
TRACED_ROWS = 1 << 16  # origins are found for this many rows at once


class Cached(Dataset):
    """Computed rows, which a loader state still takes for the dataset that they were computed from."""

    _row_origins: "Origins | SavedOrigins | None" = None

    def __init__(
        self, rows: Dataset, source: Dataset, origins: "Origins | SavedOrigins", signature: str | None = None
    ) -> None:
        self._rows = rows
        self._row_origins = origins
        self._source_identity = source._identity()
        self._saved_as = signature
        known = source._traits
        self._traits = Traits(
            classes=known.classes,
            pads=known.pads,
            bulky=known.bulky,
            packed_length=known.packed_length,
            features=known.features,
            moments=known.moments,
            neighbours=known.neighbours,
        )

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Block:
        return self._rows._fetch(request)

    def _stretches(self, request: Request, length: int) -> Columns | None:
        return self._rows._stretches(request, length)

    def _origins(self, request: Request) -> Origins:
        return self._rows._origins(request) if self._row_origins is None else self._row_origins.take(request.indices)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        rows = self._rows._only(names)
        if rows is self._rows:
            return self
        narrowed = copy(self)
        narrowed._rows = rows
        return narrowed

    def _lengths(self, indices: Array) -> Array | None:
        return self._rows._lengths(indices)

    def _bytes_at_hand(self) -> float:
        return self._rows._bytes_at_hand()

    def _identity(self) -> Identity:
        return self._source_identity

    def _signature(self) -> str:
        return self._saved_as or self._rows._signature()


def cache(
    dataset: Dataset, folder: str | os.PathLike[str] | None, key: str | None, workers: int | None, skip: bool
) -> Dataset:
    scanning.refuse_random(dataset, "cache")
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key must be a string, not {quoted(key)}")
    if folder is None:
        if key is not None:
            raise ValueError("key names a cache in a folder: give the folder too, or leave the key out")
        computing = _Computing(dataset, workers, skip)
        blocks = list(computing.blocks())
        with blaming.pointing(computing.kept(), range(sum(map(len, blocks)))):
            rows = Table.compact(join(blocks).to_columns())
        return _cached(rows, dataset, computing.origins(), computing.left_out, computing.errors)
    if key is None and needs_key(dataset):
        raise ValueError(
            "these rows come from your own code, and feedline cannot see when that changes. Name its version, as in "
            'cache(folder, key="v1"), and change the key when you change the code.'
        )

    def build(path: Path) -> None:
        computing = _Computing(dataset, workers, skip)
        blocks = computing.blocks()
        first = next(blocks)
        write_blocks(path, chain([first], blocks), first.layout and _written(first.layout), computing.save)

    signature = digest(dataset._signature(), key, *(["skip"] if skip else []))
    path = Path(folder).expanduser() / signature
    build_once(path, build, is_whole)
    written = read_note(path)
    # A user's class is not saved, since finding it again by name would run code on a file's say-so.
    layout = written and (dataset._sample().layout if _has_class(written) else _parsed(written))
    skipped = json.loads((path / SKIPPED).read_bytes()) if skip else {"rows": [], "errors": []}
    errors = list(map(DataError._from_json, skipped["errors"]))
    cached = _cached(Stored(path, layout), dataset, SavedOrigins(path.absolute()), skipped["rows"], errors, signature)
    if dataset._waits():
        before = list(map(DataError._from_json, json.loads((path / SKIPPED_BEFORE).read_bytes())))
        cached._having_skipped(before)._left_out = [*before, *errors]
    elif (saved := len(cached) + len(skipped["rows"])) != len(dataset):
        warn(
            f"{path}: this cache was made from {saved:,} rows, but its source has {len(dataset):,}. An earlier release "
            "may have misread the files. Delete that folder, and it is built again."
        )
    return cached


def needs_key(dataset: Dataset) -> bool:
    """Whether its rows depend on a user's code, so that its signature does not tell when they change."""
    return dataset._traits.user_code or (dataset._traits.deferred and any(node._hides_code for node in dataset._walk()))


def _cached(
    rows: Dataset,
    source: Dataset,
    origins: "Origins | SavedOrigins",
    left_out: list[int],
    errors: list[DataError],
    signature: str | None = None,
) -> Dataset:
    cached = Cached(rows, source, origins, signature)
    if left_out:
        cached._source_identity = cached._source_identity.then("skip", np.array(left_out))
    cached._having_skipped(errors)
    if not source._waits():  # it does not hold its source, in which `skipped` would find them
        cached._left_out = [*source.skipped, *errors]
    return cached


@dataclass
class _Computing:
    """One pass over a dataset. Once it is over, `left_out` has the indices of the rows that were skipped."""

    dataset: Dataset
    workers: int | None
    skip: bool
    left_out: list[int] = field(default_factory=list)
    errors: list[DataError] = field(default_factory=list)

    def blocks(self) -> Iterator[Columns]:
        """At least one, if only an empty one."""
        skip, done = self.errors.append if self.skip else None, 0
        for indices, block in scanning.numbered_blocks(self.dataset, "caching", None, self.workers, skip):
            if indices[-1] - done >= len(indices):
                self.left_out += np.setdiff1d(np.arange(done, indices[-1]), indices).tolist()
            done = int(indices[-1]) + 1
            yield block
        self.left_out += range(done, len(self.dataset))
        if not done:
            yield Columns({}, 0) if self.errors and self.dataset._traits.user_code else self.dataset._sample()

    def kept(self) -> Dataset:
        return (
            self.dataset._view(np.delete(np.arange(len(self.dataset)), self.left_out))
            if self.left_out
            else self.dataset
        )

    def origins(self) -> Origins:
        kept = self.kept()
        starts = range(0, len(kept), TRACED_ROWS)
        requests = (Request(np.arange(start, min(start + TRACED_ROWS, len(kept)))) for start in starts)
        return Origins.joined([kept._origins(request).compact() for request in requests]).compact()

    def save(self, path: Path) -> None:
        origins = self.origins()
        (path / SITES).write_text(json.dumps([origins.size, origins.sites]), encoding="utf-8")
        np.save(path / RUNS, origins.runs)
        np.save(path / BOUNDS, np.zeros(0, np.int64) if origins.bounds is None else origins.bounds)
        if self.skip:
            skipped = {"rows": self.left_out, "errors": [error._as_json() for error in self.errors]}
            (path / SKIPPED).write_text(json.dumps(skipped), encoding="utf-8")
        if self.dataset._traits.deferred:
            before = [error._as_json() for error in self.dataset.skipped]
            (path / SKIPPED_BEFORE).write_text(json.dumps(before), encoding="utf-8")


@dataclass(frozen=True)
class SavedOrigins(Picklable):
    """The origins in a cache's folder, which are read only when some are asked for."""

    path: Path

    def take(self, rows: Array) -> Origins:
        if not (self.path / SITES).exists():  # the folder has version 1, or has been deleted since it was mapped
            return Origins.numbered(rows, path=str(self.path))
        try:
            runs, bounds = (np.load(self.path / name, mmap_mode="r") for name in (RUNS, BOUNDS))
            size, sites = self._listed
            return Origins(sites, runs, size, bounds if len(bounds) else None).take(rows)
        except (*DAMAGE, EOFError) as error:
            raise damaged(self.path, error) from None

    @cached_property
    def _listed(self) -> tuple[int, list[Place]]:
        size, sites = json.loads((self.path / SITES).read_bytes())
        return size, [Place(*site) for site in sites]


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
