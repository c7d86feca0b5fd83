"""Some rows of a stream's chunk, cut out to be sent to a worker, with their transforms still undone."""

from collections.abc import Iterator
from copy import copy
from functools import partial

import numpy as np

from feedline.columns.block import Block, Columns
from feedline.columns.memory import Array
from feedline.columns.ragged import owners_of
from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Concat
from feedline.data.datasets.table import holding
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams import sources
from feedline.data.streams.chunks import Picked, chosen
from feedline.data.streams.derived import Filtered, Transformed
from feedline.data.streams.flat_mapped import FlatMappedStream
from feedline.errors import at_row


def lasting(source: Source, by_files: bool) -> Iterator[object]:
    """The functions, transforms and datasets that all chunks of a source share, and that workers so need only once.

    Workers run `filter` and `flat_map` only `by_files`. Otherwise those need not be picklable.
    """
    for part in source._walk(lambda part: isinstance(part, Stream)):
        if isinstance(part, Dataset | Transformed):
            yield part if isinstance(part, Dataset) else part._transform
        elif by_files and isinstance(part, Filtered | FlatMappedStream):
            yield part._predicate if isinstance(part, Filtered) else part._how


def excerpt(chunk: Dataset, indices: Array, skips: bool) -> Dataset:
    """Its row `i` is the chunk's row `indices[i]`, with the same number, origin and errors.

    `skips` says that bad records will be left out: see `Request.again`.
    """
    return chosen(chunk, indices, partial(_untransformed, skips=skips), repick=True)


def _untransformed(chunk: Dataset, indices: Array, skips: bool) -> Dataset:
    if isinstance(chunk, sources._DatasetChunk):
        narrowed = copy(chunk)
        narrowed._rows = chunk._in_parent(indices)
        return narrowed
    if isinstance(chunk, Concat) and chunk._traits.user_code:
        owners = owners_of(chunk._offsets, indices)
        whole = copy(chunk)
        parts = [excerpt(chunk._parts[n], indices[owners == n] - chunk._offsets[n], skips) for n in np.unique(owners)]
        Concat.__init__(whole, parts)
        whole._traits = chunk._traits
        return Picked(whole, np.argsort(np.argsort(owners, kind="stable")))
    return _Fetched(chunk, Request(indices, again=skips))


class _Fetched(Dataset):
    """Rows that were fetched beforehand. One that raised then raises when it is asked for."""

    def __init__(self, chunk: Dataset, request: Request) -> None:
        indices = request.indices
        self._traits = chunk._traits
        self._numbers = chunk._numbers_of(indices)
        self._row_origins = chunk._origins(request)
        self._errors: dict[int, Exception] = {}

        def hold(error: Exception, position: int) -> bool:
            self._errors[position] = error
            return True

        self._block = blaming.sift(request, lambda rows: chunk._fetch(rows).compact(), hold) or Columns({}, 0)
        self._sound = np.delete(np.arange(len(indices)), list(self._errors))

    def __len__(self) -> int:
        return len(self._numbers)

    def _fetch(self, request: Request) -> Block:
        for position, index in enumerate(request.indices.tolist() if self._errors else ()):
            if index in self._errors:
                raise at_row(self._errors[index], position)
        return holding(self._block)._fetch(request.at(np.searchsorted(self._sound, request.indices)))

    def _origins(self, request: Request) -> Origins:
        return self._row_origins.take(request.indices)

    def _numbers_of(self, indices: Array) -> Array:
        return self._numbers[indices]

    def _identity(self) -> Identity:
        return Identity(f"{len(self)} rows")  # only the stream's own is ever saved
