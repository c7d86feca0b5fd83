"""Some rows of a stream's chunk, cut out to be sent to a worker, with their transforms still undone."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from feedline.columns.block import Block, Columns
from feedline.columns.memory import Array
from feedline.columns.ragged import owners_of
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Concat
from feedline.data.datasets.mapped import Mapped
from feedline.data.datasets.table import holding
from feedline.data.identity import Identity
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams import sources
from feedline.data.streams.chunks import Picked
from feedline.data.transforms.transform import Transform
from feedline.errors import Place, at_row, blamed


def lasting(part: object) -> Iterator[object]:
    """The transforms and datasets of a source that all of its chunks share, and that workers so need only once."""
    if isinstance(part, Transform | Dataset):
        yield part
    elif isinstance(part, Stream | tuple | list):
        for inner in vars(part).values() if isinstance(part, Source) else part:
            yield from lasting(inner)


def excerpt(chunk: Dataset, indices: Array) -> Dataset:
    """Its row `i` is the chunk's row `indices[i]`, with the same number, place and errors."""
    if isinstance(chunk, Mapped) and chunk._arrival is not None:
        return Mapped(excerpt(chunk._parent, indices), chunk._transform, chunk._arrival.part(indices))
    if isinstance(chunk, Picked):
        return excerpt(chunk._parent, chunk._in_parent(indices))
    if isinstance(chunk, sources._DatasetChunk):
        narrowed = copy(chunk)
        narrowed._rows = chunk._in_parent(indices)
        return narrowed
    if isinstance(chunk, Concat) and chunk._traits.user_code:
        owners = owners_of(chunk._offsets, indices)
        whole = copy(chunk)
        Concat.__init__(
            whole, [excerpt(chunk._parts[n], indices[owners == n] - chunk._offsets[n]) for n in np.unique(owners)]
        )
        whole._traits = chunk._traits
        return Picked(whole, np.argsort(np.argsort(owners, kind="stable")))
    return _Fetched(chunk, indices)


class _Fetched(Dataset):
    """Rows that were fetched beforehand. One that raised then raises when it is asked for."""

    def __init__(self, chunk: Dataset, indices: Array) -> None:
        self._traits = chunk._traits
        self._numbers = chunk._numbers_of(indices)
        self._places = [tuple(chunk._locate(index)) for index in indices.tolist()]
        self._errors: dict[int, Exception] = {}
        self._sound = np.arange(len(indices))
        self._block: Block = Columns({}, 0)
        while len(self._sound):
            try:
                self._block = chunk._fetch(Request(indices[self._sound])).compact()
                break
            except Exception as error:
                position = blamed(error)
                if position is None:
                    raise
                self._errors[int(self._sound[position])] = error
                self._sound = np.delete(self._sound, position)

    def __len__(self) -> int:
        return len(self._numbers)

    def _fetch(self, request: Request) -> Block:
        for position, index in enumerate(request.indices.tolist() if self._errors else ()):
            if index in self._errors:
                raise at_row(self._errors[index], position)
        return holding(self._block)._fetch(request.at(np.searchsorted(self._sound, request.indices)))

    def _locate(self, index: int) -> Place:
        return Place(*self._places[index])  # type: ignore[arg-type]

    def _numbers_of(self, indices: Array) -> Array:
        return self._numbers[indices]

    def _identity(self) -> Identity:
        return Identity(f"{len(self)} rows")  # only the stream's own is ever saved
