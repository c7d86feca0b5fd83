"""Datasets that are joined: one after another, or taking turns."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from feedline.columns.block import Block, Columns, join, naming
from feedline.columns.column import describe
from feedline.columns.forms import Form, common_form
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import grouped, offsets_of, owners_of
from feedline.columns.windows import stretches
from feedline.data.dataset import Dataset
from feedline.data.datasets.link import descend
from feedline.data.datasets.mapped import keeping
from feedline.data.datasets.table import Table
from feedline.data.identity import Identity, digest
from feedline.data.origins import Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.traits import Traits
from feedline.errors import DataError, at_row, blamed, quoted
from feedline.plan.blend import POSITIONS, Blend, Stages
from feedline.plan.permutation import Purpose, derive, laps

T = TypeVar("T")

# Each part that a fetch touches costs as much as some hundred rows. So many small ones are copied into one table.
MANY_PARTS, MERGED_BYTES = 8, 1 << 28
NESTED_LEVELS = 8  # a deeper concat, as from joining sources one by one, is read as one flat list of its sources


class Concat(Dataset):
    _alike = False  # whether the parts' columns are known to have the same forms, which then need no comparing
    _numbered = False  # whether the parts are a user's sources, which errors name by their numbers
    _paths: Sequence[tuple[int, ...]] | None = None  # in a flat concat: each part's positions in the nested ones
    _names: Sequence[str] | None = None  # of the parts, if the user has named the sources of a mix

    def __init__(self, parts: Sequence[Dataset]) -> None:
        self._parts = tuple(parts)
        self._offsets = offsets_of([len(part) for part in parts])
        self._traits = Traits.joined([part._traits for part in parts])
        self._measure_depth(Concat)

    @classmethod
    def checked(cls, parts: Sequence[Dataset], names: Sequence[str] | None = None) -> "Concat":
        """Refuses a column that is numbers in one part, and text or of another shape in the next."""
        joined = cls(parts)
        joined._numbered, joined._names = True, names
        for name, form in joined._forms.items():
            if form.dtype is None:
                found = " and ".join(dict.fromkeys(describe(sample[name]) for sample in joined._samples))
                raise ValueError(
                    f"the sources hold {found} in the column {quoted(name)}. Cast them to one type, or give them "
                    "one shape in a map."
                )
        if joined._samples:
            joined._no_rows = joined._fitted(joined._samples[0]).to_columns()
        return joined

    def __len__(self) -> int:
        return int(self._offsets[-1])

    @property
    def _inputs(self) -> Sequence[Dataset]:
        return self._parts

    def _path(self, owner: int) -> tuple[int, ...]:
        return (owner,) if self._paths is None else self._paths[owner]

    @cached_property
    def _flat(self) -> "Concat | None":
        """The same rows, from the sources of nested concats directly. None if there is no need."""

        def nested(part: Dataset) -> bool:
            # Parts that run no user's code are given one form, which a concat with such code would not do for them.
            return _is_joined(part) and part._traits.user_code == self._traits.user_code

        if self._depth <= NESTED_LEVELS or not self._numbered or not any(map(nested, self._parts)):
            return None
        parts, paths = [], []
        waiting: list[tuple[Any, tuple[int, ...]]] = [(self, ())]
        while waiting:
            part, path = waiting.pop()
            if nested(part):
                waiting += [(inner, (*path, number)) for number, inner in enumerate(part._parts)][::-1]
            else:
                parts.append(part)
                paths.append(path)
        flat = Concat(parts)
        flat._numbered, flat._paths, flat._names = True, paths, self._names
        return flat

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
        if self._flat is not None:
            return self._flat._fetch(request)
        if not len(request.indices):
            return self._fitted(self._samples[0]) if self._samples else Columns({}, 0)
        # A request for a few rows, as to look at the data, does not start the copying.
        if len(request.indices) > MANY_PARTS and self._merged is not None:
            return self._merged._fetch(request)
        groups = self._by_part(request.indices)
        blocks = []
        for owner, rows in groups:
            try:
                blocks.append(self._fitted(self._parts[owner]._fetch(self._asks(owner, request.part(rows)))))
            except Exception as error:
                if (position := blamed(error)) is not None:
                    at_row(error, int(rows[position]))
                raise
        back = _back(groups)
        return join(blocks) if back is None else join(blocks).take(back)

    def _stretches(self, request: Request, length: int) -> Columns | None:
        if self._flat is not None:
            return self._flat._stretches(request, length)
        if len(request.indices) > MANY_PARTS and self._merged is not None:
            return self._merged._stretches(request, length)
        if (request.indices + length > self._offsets[owners_of(self._offsets, request.indices) + 1]).any():
            return None
        groups, blocks = self._by_part(request.indices), []
        for owner, rows in groups:
            if (block := self._parts[owner]._stretches(self._asks(owner, request.part(rows)), length)) is None:
                return None
            blocks.append(self._fitted(block))
        joined, back = join(blocks).to_columns(), _back(groups)
        return joined if back is None else stretches(joined, back * length, length)

    @cached_property
    def _merged(self) -> Table | None:
        """All rows in one table, if the parts are many, small and in memory."""
        if len(self._parts) <= MANY_PARTS or self._traits.user_code:
            return None
        if sum(part._bytes_at_hand() for part in self._parts) > MERGED_BYTES:
            return None
        try:
            blocks = [self._fitted(part._fetch(Request(np.arange(len(part))))) for part in self._parts if len(part)]
            return Table(join(blocks).to_columns())
        except DataError:  # a value that does not fit the common type, which only its own row may raise
            return None

    def _origins(self, request: Request) -> Origins:
        if self._flat is not None:
            return self._flat._origins(request)
        groups = self._by_part(request.indices)
        parts = []
        for owner, rows in groups:
            origins = self._parts[owner]._origins(self._asks(owner, request.part(rows)))
            first, *inner = self._path(owner)
            name = first if self._names is None else self._names[first]
            parts.append(origins.within([name, *inner]) if self._numbered else origins)
        back = _back(groups)
        return Origins.joined(parts) if back is None else Origins.joined(parts).take(back)

    def _asks(self, owner: int, request: Request) -> Request:
        """The request for rows that one part has, as that part gets it."""
        request = request.at(request.indices - self._offsets[owner])
        if not self._parts[owner]._traits.random:
            return request
        seed = request.seed
        for number in self._path(owner):  # two parts with the same random transform must not draw the same numbers
            seed = derive(seed, Purpose.PART, number)
        return replace(request, seed=seed)

    def _by_part(self, indices: Array) -> list[tuple[int, Array]]:
        """Each part that has some of these rows, with their places in `indices`."""
        return grouped(owners_of(self._offsets, indices))

    def _fitted(self, block: Block) -> Block:
        if self._alike or not self._samples or not isinstance(block, Columns):
            return block
        data = {name: block[name] for name in self._samples[0].data}
        for name, form in self._forms.items():
            with naming(name):
                data[name] = form.fit(data[name])
        return Columns(data, len(block), self._samples[0].layout)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        return self._flat._only(names, whole) if self._flat is not None else self._part_by_part(names, whole)

    def _part_by_part(self, names: Collection[Name], whole: bool) -> "Concat":
        """`_only`, with the same number of parts."""
        parts = [part._only(names, whole) for part in self._parts]
        if all(new is old for new, old in zip(parts, self._parts, strict=True)):
            return self
        narrowed = type(self)([keeping(part, names) if len(part) else part for part in parts])
        narrowed._numbered, narrowed._paths, narrowed._names = self._numbered, self._paths, self._names
        return narrowed

    def _lengths(self, indices: Array) -> Array | None:
        if self._flat is not None:
            return self._flat._lengths(indices)
        lengths = np.empty(len(indices), np.int64)
        for owner, rows in self._by_part(indices):
            own = self._parts[owner]._lengths(indices[rows] - self._offsets[owner])
            if own is None:
                return None
            lengths[rows] = own
        return lengths

    def _identity(self) -> Identity:
        return self._combined(
            lambda part: part._identity(), lambda parts: Identity(digest(*map(tuple, parts)), ("concat",))
        )

    def _signature(self) -> str:
        return self._combined(lambda part: part._signature(), lambda parts: digest(*parts))

    def _combined(self, of_part: Callable[[Dataset], T], combine: Callable[[list[T]], T]) -> T:
        """`combine` of the parts' results. That of a nested concat is found in the same way, with no recursion."""
        results: dict[int, T] = {}

        def result(part: Dataset) -> T:
            return results[id(part)] if id(part) in results else results.setdefault(id(part), of_part(part))

        nested = (part for part in self._walk(_is_joined) if part is self or _is_joined(part))
        for concat in sorted(nested, key=lambda part: part._depth):
            results[id(concat)] = combine([result(part) for part in concat._parts])
        return results[id(self)]


def _is_joined(dataset: Dataset) -> bool:
    """Whether a user made it, with `concat`."""
    return isinstance(dataset, Concat) and dataset._numbered


def _back(groups: Sequence[tuple[int, Array]]) -> Array | None:
    """The indices that put rows which were gathered part by part back into their order; None if they are in it."""
    if len(groups) < 2:
        return None
    order = np.concatenate([rows for _, rows in groups])
    if (order[1:] > order[:-1]).all():
        return None
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return back


class ChunkedTable(Concat):
    """One table that is held in several pieces, so its rows are numbered throughout."""

    def _origins(self, request: Request) -> Origins:
        return Origins.numbered(request.indices)


class Mixed(Dataset):
    """With a `length`, epoch `e` is the part of the endless blend that begins at `e * length`."""

    def __init__(self, sources: Concat, blend: Blend | Stages, length: int | None, seed: int) -> None:
        self._sources = sources
        self._blend = blend
        self._length = length
        self._seed = None if length is None else seed
        self._size = blend.stages[0][1].end([len(part) for part in sources._parts]) if length is None else length
        self._traits = replace(sources._traits, random=sources._traits.random + (length is not None))
        self._measure_depth()

    def __len__(self) -> int:
        return self._size

    @property
    def _inputs(self) -> Sequence[Dataset]:
        return (self._sources,)

    @property
    def _parts(self) -> Sequence[Dataset]:
        return self._sources._parts

    @property
    def _names(self) -> Sequence[str] | None:
        return self._sources._names

    @property
    def _redraws(self) -> bool:  # type: ignore[override]
        return self._length is not None

    def _repeats(self) -> bool:
        """Whether its first epoch has a row twice."""
        return bool((self._blend.counts(self._size) > np.diff(self._sources._offsets)).any())

    def _fetch(self, request: Request) -> Block:
        return self._sources._fetch(self._translated(request))

    def _origins(self, request: Request) -> Origins:
        return self._sources._origins(self._translated(request))

    def _translated(self, request: Request) -> Request:
        """The same rows, by their indices among all the sources'."""
        if self._seed is None:
            owners, turns = self._blend.turns(request.indices)
            return request.at(self._sources._offsets[owners] + turns)
        if request.pinned:  # the same rows in each epoch, with new random numbers
            request = replace(request.salted(request.epochs), epochs=0, pinned=False)
        owners, turns = self._turns(request)
        sizes = np.diff(self._sources._offsets)
        rows = self._sources._offsets[owners]
        for owner, own in grouped(owners):
            rows[own] += laps(int(sizes[owner]), derive(self._seed, Purpose.MIX, owner), turns[own])
        # Each lap is an epoch to its source, so a row that repeats gets new random numbers.
        return replace(request, indices=rows, epochs=turns // sizes[owners])

    def _turns(self, request: Request) -> tuple[Array, Array]:
        """With a length: each row's source, and how many rows that has given before it."""
        # In Python's integers, since the epochs of a repeated stream are hashes.
        epochs, places = np.unique(request.epochs, return_inverse=True)
        starts = np.array([epoch * self._size % POSITIONS for epoch in epochs.tolist()], np.int64)
        return self._blend.turns(starts[places] + request.indices)

    def _taken(self, epoch: int, row: int) -> Sequence[int]:
        """Where each source stands at this row. Without a length, they begin again in each epoch."""
        return self._blend.counts(epoch * (self._length or 0) + row)

    def _given(self, epoch: int, row: int) -> Sequence[int]:
        """Each source's rows in all epochs, up to this row."""
        if self._length is not None:
            return self._blend.counts(epoch * self._length + row)
        whole, begun = self._blend.counts(self._size), self._blend.counts(row)
        return [epoch * earlier + own for earlier, own in zip(whole, begun, strict=True)]

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        sources = self._sources._part_by_part(names, whole)
        if sources is self._sources:
            return self
        narrowed = copy(self)
        Mixed.__init__(narrowed, sources, self._blend, self._length, self._seed or 0)
        return narrowed

    def _lengths(self, indices: Array) -> Array | None:
        return self._sources._lengths(self._translated(Request(indices)).indices) if self._length is None else None

    def _identity(self) -> Identity:
        return Identity(digest(self._sources._identity().content, *self._settings), ("mix",))

    def _signature(self) -> str:
        # A cache keeps its rows' origins, and so the names.
        return digest(self._sources._signature(), *self._settings, *self._names or ())

    @property
    def _settings(self) -> tuple[object, ...]:
        return self._blend.weights, self._length, self._seed


def merge_before_fork(dataset: Dataset, skips: bool) -> None:
    """If its rows come from many small sources, copy them now: otherwise each worker would, in each epoch."""
    _, root, _ = descend(dataset, replace(Request.empty(), again=skips))
    root = root._sources if isinstance(root, Mixed) else root
    if isinstance(root, Concat):
        _ = (root if root._flat is None else root._flat)._merged
