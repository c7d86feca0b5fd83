"""Datasets that take turns."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming
from feedline.data.concat import Concat
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.request import Request
from feedline.errors import Place, at_row, blamed
from feedline.plan.blend import POSITIONS, Blend
from feedline.plan.permutation import Purpose, derive, laps


class Mixed(Dataset):
    """With a `length`, epoch `e` is the stretch of the endless blend from `e * length`, so its rows are its own."""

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
