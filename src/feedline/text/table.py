"""A text dataset's columns of tokens, and how they serve as an `fl.Dataset`."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from feedline.columns.block import Columns, naming
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming, dataset, scanning
from feedline.data.datasets.adapters import as_dataset
from feedline.data.identity import Identity, digest, sketch, spread
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.traits import Traits
from feedline.errors import FeedlineError, call_each
from feedline.text.columns import FieldColumn
from feedline.text.counting import Candidate, count_eagerly
from feedline.text.example import Example, listing, outline
from feedline.text.field import Field
from feedline.text.loading import LoadedRows, examples_at
from feedline.text.tokenizing import Pair

if TYPE_CHECKING:
    from feedline.text.dataset import Dataset


class TokenTable(dataset.Dataset):
    """The base of `text.Dataset`, which adds Podium's methods."""

    _columns: dict[str, FieldColumn]
    _candidate: Candidate | None  # the possible training split that these rows belong to; None if they are held out
    _row_origins: Origins | None = None  # None if the rows were given as examples

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())).tokens)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | str):
            return super().__getitem__(index)  # type: ignore[index]
        if np.ndim(index):
            return self.select(index)
        return examples_at(self._columns, self._checked([operator.index(index)]))[0]

    def __iter__(self) -> Iterator[Example]:
        columns = self._columns  # which a change in place replaces
        return (example for rows in self._blocks() for example in examples_at(columns, rows))

    if not TYPE_CHECKING:  # a type checker would take it to allow any attribute

        def __getattr__(self, name):
            is_field = name in vars(self).get("_columns", ()) and not hasattr(type(self), name)
            return self._pairs(name) if is_field else super().__getattr__(name)

    @property
    def columns(self) -> list[Name]:
        """The names of the fields."""
        return list(self._columns)

    def __repr__(self) -> str:
        return outline(self, {"size": len(self), "fields": listing(field._given for field in self._fields)})

    def _repr_html_(self) -> None:  # type: ignore[override]
        """A notebook shows the repr instead: a table of ids would finalise the vocabularies."""

    def _loaded(self, rows: LoadedRows, training: bool | None = None) -> Self:
        """Initialise with newly loaded rows. `training` says whether they are the training split, if that is known."""
        columns = rows.columns
        self._hold(rows, None if training is False else Candidate(columns, bool(training)).offer())
        count_eagerly([c for c in columns if not (c.field._counts_itself and c.field.name in rows.preprocessed)])
        for column in columns:
            column.warn_of_unused_options()
        return self

    def _hold(self, rows: LoadedRows, candidate: Candidate | None) -> Self:
        self._columns = {column.field.name: column for column in rows.columns}
        self._row_origins, self._candidate = rows.origins, candidate
        return self

    @abstractmethod
    def _part(self, rows: LoadedRows, candidate: Candidate | None) -> "Dataset":
        """A new dataset of rows that were taken from this one."""

    @property
    def _fields(self) -> list[Field]:
        return [column.field for column in self._columns.values()]

    def _blocks(self) -> list[Array]:
        return np.split(np.arange(len(self)), range(scanning.BLOCK, len(self), scanning.BLOCK))

    def _pairs(self, name: str) -> Iterator[Pair]:
        column = self._columns[name]
        return (pair for rows in self._blocks() for pair in column.pairs(rows))

    def _require_unshared(self, way_out: str) -> None:
        """Whatever is built on a dataset reads its `_traits`, and relies on its rows from then on."""
        if "_traits" in vars(self):
            raise FeedlineError(
                f"this dataset cannot change in place, since a loader or a transform may read it. Write {way_out}."
            )

    def _keep_only(self, rows: Array) -> Self:
        """`_view`, in place."""
        taken, candidate = self._taken(rows), self._candidate
        if candidate is not None and candidate.columns[0] is next(iter(self._columns.values())):
            candidate.columns, candidate.splits = taken.columns, {}
        elif candidate is not None and len(rows) < len(self):
            candidate.divided = True
        vars(self).pop("_no_rows", None)
        return self._hold(taken, candidate)

    @cached_property
    def _traits(self) -> Traits:  # type: ignore[override]
        """Also finalises the vocabularies: a loader reads this before it starts workers, which must all agree."""
        columns = self._columns.values()
        functions = any(column.runs_user_code for column in columns)
        if not functions:
            self._fetch(Request(np.zeros(0, np.int64)))
        classes: dict[Name, list[Any]] = {f.name: f.vocab.itos for f in self._fields if f.vocab is not None}
        pads: dict[Name, Any] = {column.field.name: column.pad for column in columns if column.pad is not None}
        return Traits(functions=functions, classes=classes, pads=pads, staged=True)

    def _fetch(self, request: Request) -> Columns:
        data: dict[Name, Any] = {}
        for name, column in self._columns.items():
            with naming(name):
                data[name] = column.fetch(request.indices)
        return Columns(data, len(request.indices))

    def _origins(self, request: Request) -> Origins:
        return super()._origins(request) if self._row_origins is None else self._row_origins.take(request.indices)

    def _redrawn(self) -> list[dataset.Dataset]:
        """None. The inherited method reads `_traits`, which would finalise the vocabularies."""
        return []

    def _known_columns(self) -> list[Name]:
        return self.columns

    def _only(self, names: Collection[Name], whole: bool = False) -> dataset.Dataset:
        kept = [column for name, column in self._columns.items() if name in names]
        return self._part(LoadedRows(kept, self._row_origins), None) if 0 < len(kept) == len(names) else self

    def _identity(self) -> Identity:
        rows = spread(len(self))
        sample = [sketch([name, column.tokens.values(rows)]) for name, column in self._columns.items()]
        return Identity(digest(len(self), *sample))

    def _signature(self) -> str:
        return as_dataset(self.take(np.arange(len(self))))._signature()

    def _view(self, rows: range | Array, kind: str = "select") -> "Dataset":
        chosen = np.array(rows, np.int64)
        if self._candidate is not None and len(chosen) < len(self):
            self._candidate.divided = True
        return self._part(self._taken(chosen), self._candidate)

    def _taken(self, rows: Array) -> LoadedRows:
        columns = [column.take(rows) for column in self._columns.values()]
        return LoadedRows(columns, self._origins(Request(rows)).compact())

    def _each(self, function: Callable[[Example], Any]) -> list[Any]:
        with blaming.pointing(self, range(len(self))):
            return call_each(function, self)
