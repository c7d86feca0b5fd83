"""The rows of files that were decoded once, into memory or into the cache."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity
from feedline.data.request import Request
from feedline.errors import Place, blame
from feedline.formats.origins import Fingerprint
from feedline.formats.records.parser import Faults


@dataclass(frozen=True, eq=False, repr=False)
class Decoded(Dataset):
    """`_rows` holds a stand-in for each bad record, which is never handed out."""

    _rows: Dataset
    _place: Callable[[int], Place]
    _faults: Faults
    _fingerprint: Fingerprint

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def _bad(self) -> Array:
        return np.array(sorted(self._faults))

    def _fetch(self, request: Request) -> Block:
        if self._faults:
            bad = self._bad.take(np.searchsorted(self._bad, request.indices), mode="clip") == request.indices
            if bad.any():
                position = int(bad.argmax())
                index = int(request.indices[position])
                raise blame(self._place(index).error(*self._faults[index]), position)
        return self._rows._fetch(request)

    def _only(self, names: Collection[Name]) -> Dataset:
        rows = self._rows._only(names)
        return self if rows is self._rows else replace(self, _rows=rows)

    def _locate(self, index: int) -> Place:
        return self._place(index)

    def _identity(self) -> Identity:
        return Identity(self._fingerprint.content)

    def _signature(self) -> str:
        return self._fingerprint.exact
