"""Datasets that are joined: one after another, or taking turns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from feedline.columns.block import Block, Columns, join, naming
from feedline.columns.column import describe
from feedline.columns.forms import Form, common_form
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, owners_of
from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.request import Request
from feedline.data.source import Traits
from feedline.errors import DataError, Place, at_row, blamed, in_source, quoted
from feedline.plan.blend import POSITIONS, Blend
from feedline.plan.permutation import Purpose, derive, laps


class Concat(Dataset):
    _alike = False  # whether the parts' columns are known to have the same forms, which then need no comparing
    _numbered = False  # whether the parts are a user's sources, which errors name by their numbers

    def __init__(self, parts: Sequence[Dataset]) -> None:
        self._parts = tuple(parts)
        self._offsets = offsets_of([len(part) for part in parts])
        self._traits = Traits.joined([part._traits for part in parts])

    @classmethod
    def checked(cls, parts: Sequence[Dataset]) -> "Concat":
        """Refuses a column that is numbers in one part, and text or of another shape in the next."""
        joined = cls(parts)
        joined._numbered = True
        for name, form in joined._forms.items():
            if form.dtype is None:
                found = " and ".join(dict.fromkeys(describe(sample[name]) for sample in joined._samples))
                raise ValueError(
                    f"the sources hold {found} in the column {quoted(name)}. Cast them to one type, or give them "
                    "one shape in a map."
                )
        return joined

    def __len__(self) -> int:
        return int(self._offsets[-1])

    @cached_property
    def _samples(self) -> list[Columns]:
        parts = [part for part in self._parts if len(part)] or self._parts[:1]
        return [] if self._traits.user_code else [part._sample() for part in parts]

    @cached_property
    def _forms(self) -> dict[Name, Form]:
        """For columns that differ between parts: a batch's types must not depend on which parts it touches."""
        names = self._samples[0].data if self._samples else {}
        for sample in self._samples:
            if sample.data.keys() != names.keys():  # only a stream's are unknown until now
                raise DataError(
                    f"one source has the columns {quoted(list(names), 200)}, and another "
                    f"{quoted(list(sample.data), 200)}. Give them the same ones with keep and rename."
                )
        forms = {name: common_form([sample[name] for sample in self._samples]) for name in names}
        return {name: form for name, form in forms.items() if form is not None}

    def _fetch(self, request: Request) -> Block:
        if not len(request.indices):
            return self._fitted(self._samples[0]) if self._samples else Columns({}, 0)
        groups = self._by_part(request.indices)
        blocks = []
        for owner, rows in groups:
            own = request.part(rows)
            # Two parts with the same random transform must not draw the same numbers.
            seed = derive(own.seed, Purpose.PART, owner) if self._traits.random else own.seed
            try:
                block = self._parts[owner]._fetch(replace(own, indices=own.indices - self._offsets[owner], seed=seed))
                blocks.append(self._fitted(block))
            except Exception as error:
                position = blamed(error)
                at_row(error, None if position is None else int(rows[position]))
                raise
        if len(blocks) == 1:
            return blocks[0]
        order = np.concatenate([rows for _, rows in groups])
        if (order[1:] > order[:-1]).all():
            return join(blocks)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return join(blocks).take(back)

    def _by_part(self, indices: Array) -> list[tuple[int, Array]]:
        """Each part that has some of these rows, with their places in `indices`."""
        owners = owners_of(self._offsets, indices)
        order = np.argsort(owners, kind="stable")
        edges = [0, *(np.flatnonzero(np.diff(owners[order])) + 1).tolist(), len(order)]
        return [(int(owners[order[start]]), order[start:stop]) for start, stop in pairwise(edges) if start < stop]

    def _fitted(self, block: Block) -> Block:
        if self._alike or not self._samples or not isinstance(block, Columns):
            return block
        data = {}
        for name in self._samples[0].data:
            with naming(name):
                data[name] = self._forms[name].fit(block[name]) if name in self._forms else block[name]
        return Columns(data, len(block), self._samples[0].layout)

    def _find(self, index: int) -> tuple[int, int]:
        """The part that has this row, and its index there."""
        owner = int(owners_of(self._offsets, index))
        return owner, index - int(self._offsets[owner])

    def _locate(self, index: int) -> Place:
        owner, own = self._find(index)
        place = self._parts[owner]._locate(own)
        return place.within(in_source(owner)) if self._numbered else place

    def _only(self, names: Collection[Name]) -> Dataset:
        parts = [part._only(names) for part in self._parts]
        if all(new is old for new, old in zip(parts, self._parts, strict=True)):
            return self
        narrowed = type(self)([part.keep(*names) if len(part) else part for part in parts])
        narrowed._numbered = self._numbered
        return narrowed

    def _lengths(self, indices: Array) -> Array | None:
        lengths = np.empty(len(indices), np.int64)
        for owner, rows in self._by_part(indices):
            own = self._parts[owner]._lengths(indices[rows] - self._offsets[owner])
            if own is None:
                return None
            lengths[rows] = own
        return lengths

    def _identity(self) -> Identity:
        return Identity(digest(*(tuple(part._identity()) for part in self._parts)), ("concat",))

    def _signature(self) -> str:
        return digest(*(part._signature() for part in self._parts))


class ChunkedTable(Concat):
    """One table that is held in several pieces, so its rows are numbered throughout."""

    def _locate(self, index: int) -> Place:
        return Place(None, "row", index)


class Mixed(Dataset):
    """With a `length`, epoch `e` is the part of the endless blend that begins at `e * length`."""

    def __init__(self, sources: Concat, blend: Blend, length: int | None, seed: int) -> None:
        self._sources = sources
        self._blend = blend
        self._length = length
        self._seed = None if length is None else seed
        self._size = blend.end([len(part) for part in sources._parts]) if length is None else length
        self._traits = replace(sources._traits, random=sources._traits.random + (length is not None))

    def __len__(self) -> int:
        return self._size

    def _fetch(self, request: Request) -> Block:
        own = self._translated(request)
        try:
            return self._sources._fetch(own)
        except Exception as error:
            position = blamed(error)
            if self._length is not None:  # only here is the epoch known, without which `_locate` cannot tell the row
                blaming.point(error, self._sources, own.indices)
            at_row(error, position)
            raise

    def _translated(self, request: Request) -> Request:
        """The same rows, by their indices among all the sources'."""
        if self._seed is None:
            owners, turns = self._blend.turns(request.indices)
            return request.at(self._sources._offsets[owners] + turns)
        # In Python's integers, since the epochs of a repeated stream are hashes.
        epochs, places = np.unique(request.epochs, return_inverse=True)
        starts = np.array([epoch * self._size % POSITIONS for epoch in epochs.tolist()], np.int64)
        owners, turns = self._blend.turns(starts[places] + request.indices)
        sizes = np.diff(self._sources._offsets)
        rows = self._sources._offsets[owners]
        for owner in np.unique(owners).tolist():
            own = owners == owner
            rows[own] += laps(int(sizes[owner]), derive(self._seed, Purpose.MIX, owner), turns[own])
        # Each lap is an epoch to its source, so a row that repeats gets new random numbers.
        return replace(request, indices=rows, epochs=turns // sizes[owners])

    def _locate(self, index: int) -> Place:
        if self._length is not None:
            return super()._locate(index)
        return self._sources._locate(int(self._translated(Request(np.array([index]))).indices[0]))

    def _only(self, names: Collection[Name]) -> Dataset:
        sources = self._sources._only(names)
        assert isinstance(sources, Concat)
        return self if sources is self._sources else Mixed(sources, self._blend, self._length, self._seed or 0)

    def _lengths(self, indices: Array) -> Array | None:
        return self._sources._lengths(self._translated(Request(indices)).indices) if self._length is None else None

    def _identity(self) -> Identity:
        return Identity(digest(self._sources._identity().content, *self._settings), ("mix",))

    def _signature(self) -> str:
        return digest(self._sources._signature(), *self._settings)

    @property
    def _settings(self) -> tuple[object, ...]:
        return self._blend.weights, self._length, self._seed
