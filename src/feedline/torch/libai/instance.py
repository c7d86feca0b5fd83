"""A row or a batch, whose fields are the arguments of a model's `forward`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedline.columns.block import naming
from feedline.errors import DataError, quoted
from feedline.torch.libai.dist_tensor import stacked


class Instance:
    """What a dataset's `__getitem__` returns, and what a loader makes of several. Its fields are its attributes.

    Args:
        **fields: Named as the arguments of the model's `forward`, and usually each a `DistTensorData`.

    >>> import torch
    >>> row = Instance(input_ids=torch.tensor([4, 2]))
    >>> row.text = "to be"
    >>> row.set("label", 1)
    >>> row.remove("input_ids")
    >>> row.has("input_ids"), row.get("text"), row.get_fields()
    (False, 'to be', {'text': 'to be', 'label': 1})
    """

    def __init__(self, /, **fields: Any) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("_fields", {})  # pickle asks for attributes before there are any
        if name not in fields:
            raise AttributeError(f"this Instance has no field {quoted(name)}, only {quoted(list(fields), 200)}")
        return fields[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self.set(name, value)

    def __len__(self) -> int:
        """The number of fields."""
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Instance({', '.join(f'{name}={value!r}' for name, value in self._fields.items())})"

    def set(self, name: str, value: Any) -> None:
        """Add a field, or replace it."""
        self._fields[name] = value

    def get(self, name: str) -> Any:
        """A field's value; a KeyError if there is none of that name."""
        return self._fields[name]

    def has(self, name: str) -> bool:
        """Whether there is a field of this name."""
        return name in self._fields

    def remove(self, name: str) -> None:
        """Take a field out."""
        del self._fields[name]

    def get_fields(self) -> dict[str, Any]:
        """The fields by name, in the order in which they were set. Changing this dict changes the instance."""
        return self._fields

    @staticmethod
    def stack(rows: Sequence["Instance"]) -> "Instance":
        """The rows as one batch.

        Tensors, arrays, and objects whose class has a `stack` gain a first axis. Any other field becomes a list.

        Args:
            rows: Instances with the same fields.

        >>> import torch
        >>> Instance.stack([Instance(label=torch.tensor(0), text="bad"), Instance(label=torch.tensor(1), text="good")])
        Instance(label=tensor([0, 1]), text=['bad', 'good'])
        """
        if not rows:
            raise ValueError("there are no rows to stack")
        for row in rows:
            if not isinstance(row, Instance):
                raise TypeError(
                    f"expected an Instance for each row, found a {type(row).__name__}. Return Instance(**fields) from "
                    "__getitem__ or from a map, or give a collate_fn"
                )
            if row._fields.keys() != rows[0]._fields.keys():
                raise DataError(
                    f"one row has the fields {quoted(list(rows[0]._fields), 200)}, and another "
                    f"{quoted(list(row._fields), 200)}. Give every row the same."
                )
        batch = Instance()
        for name in rows[0]._fields:
            with naming(name):
                batch.set(name, _column([row._fields[name] for row in rows]))
        return batch


def _column(values: list[Any]) -> Any:
    kind = type(values[0])
    if issubclass(kind, torch.Tensor | np.ndarray):  # torch refuses an array that is flipped, but not its copy
        return stacked([torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value for value in values])
    return kind.stack(values) if hasattr(kind, "stack") else values
