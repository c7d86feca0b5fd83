"""Transforms that call a user's function."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.block import Block, Columns, Rows, still_ragged
from feedline.columns.layout import Name
from feedline.columns.values import as_table
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform
from feedline.errors import DataError, at_row, call_each
from feedline.plan.permutation import derive


@dataclass(frozen=True)
class Map(Transform):
    function: Callable[..., Any]

    _kind = "map"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(user_code=True)

    def _apply(self, block: Block, request: Request) -> Block:
        rows = call_each(self.function, block.to_rows(), *self._extras(request))
        for position, row in enumerate(rows):
            if row is None:
                raise at_row(self._returned_none(), position)
        return Rows(rows, block if isinstance(block, Columns) else block.made_from)

    def _call(self, row: Any, extras: tuple[Any, ...]) -> Any:
        """What `_apply` does to one row."""
        row = self.function(row, *extras)
        if row is None:
            raise self._returned_none()
        return row.copy() if type(row) is dict else row

    def _extras(self, request: Request) -> tuple[Iterable[Any], ...]:
        """The function's further arguments, each with a value for every row."""
        return ()

    def _returned_none(self) -> TypeError:
        return TypeError(
            f"the function given to {self._kind} returned None: return the new row, or use filter to drop it"
        )


@dataclass(frozen=True)
class RandomMap(Map):
    _kind = "random_map"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(user_code=True, random=True)

    def _extras(self, request: Request) -> tuple[Iterable[Any], ...]:
        epochs = np.broadcast_to(request.epochs, request.indices.shape).tolist()
        keys = (derive(request.seed, *row) for row in zip(epochs, request.indices.tolist(), strict=True))
        return (map(np.random.default_rng, keys),)


@dataclass(frozen=True)
class MapBatches(Transform):
    function: Callable[..., Any]
    columns: tuple[Name, ...] | None = None
    in_arrow: bool = False

    _kind = "map_batches"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(user_code=True, sees_blocks=True, reads=self.columns or (), reads_no_more=bool(self.columns))

    def _signature(self) -> str:
        return self._kind + ("" if self.columns is None else repr(self.columns)) + " arrow" * self.in_arrow

    def _apply(self, block: Block, request: Request) -> Block:
        whole = block.to_columns()
        if self.columns is None:
            return self._called(whole, request)
        # Copies, since the function may change a column in place and return it under another name.
        given = Columns({name: whole[name] for name in self.columns}, len(whole))
        made = self._called(given if self.in_arrow else given.take(np.arange(len(given))), request)
        if made.layout is not None:
            raise DataError(
                "with columns=, the function given to map_batches must return a dict of columns or a table."
            )
        if self.in_arrow:  # a table's names are text, also those of a tuple's places
            names = {str(name): name for name in self.columns}
            made = Columns({names.get(str(name), name): column for name, column in made.data.items()}, len(made))
        # Rows that were tuples or dataclasses become dicts if they gain a column.
        return Columns(
            whole.data | made.data, len(whole), whole.layout if made.data.keys() <= whole.data.keys() else None
        )

    def _called(self, given: Columns, request: Request) -> Columns:
        batch = as_table(given) if self.in_arrow else given.to_batch()
        try:
            result = self.function(batch)
        except Exception as error:
            error.add_note(f"Raised by the function given to map_batches, on the rows {request}.")
            raise
        if (
            isinstance(result, list)
            and isinstance(batch, dict | pa.Table)
            and result
            and isinstance(result[0], Mapping)
        ):
            raise DataError("the function given to map_batches must return a dict of columns, not a list of rows.")
        try:
            made = Columns.adopt(result)
        except (TypeError, ValueError) as error:
            raise DataError(f"the function given to map_batches must return a dict of columns: {error}.") from None
        if len(made) != len(given):
            raise DataError(
                f"the function given to map_batches got {len(given)} rows and returned {len(made)}. It must return as "
                "many as it gets; use filter to drop rows."
            )
        # A copy, since a function may write its next result into the same array.
        return still_ragged(made.take(np.arange(len(made))), given)
