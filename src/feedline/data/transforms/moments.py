"""`standardize`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.moments import standardized
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform, fitted_for
from feedline.errors import quoted


@dataclass(frozen=True)
class Standardize(Transform):
    moments: dict[Name, tuple[Any, Any]]  # a mean and a deviation: floats, or lists of them

    _kind = "standardize"
    _spelling = "Standardize(moments)"

    @classmethod
    def checked(cls, names: Sequence[Name], moments: Any) -> "Standardize":
        if not isinstance(moments, Mapping):
            raise TypeError(f"moments must be {{name: (mean, std)}}, as a source's .moments is, not {quoted(moments)}")
        return cls({name: _checked_pair(name, fitted_for(name, moments, "moments")) for name in names})

    @cached_property
    def _effects(self) -> Effects:
        names = tuple(self.moments)
        return Effects(reads=names, writes=names, recodes=frozenset(names), moments=self.moments, itemwise=True)

    @cached_property
    def _arrays(self) -> dict[Name, tuple[Array, Array]]:
        return {name: (np.array(mean), np.array(deviation)) for name, (mean, deviation) in self.moments.items()}

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed(self._arrays, standardized)

    def _making(self, names: Collection[Name]) -> Transform:
        moments = {name: self.moments[name] for name in names if name in self.moments}
        return self if len(moments) == len(self.moments) else Standardize(moments)


def _checked_pair(name: Name, given: Any) -> tuple[Any, Any]:
    try:
        pair = np.asarray(given)
    except ValueError:
        pair = np.asarray(None)
    if pair.dtype.kind not in "iuf" or pair.shape[:1] != (2,) or pair.ndim > 2:
        raise TypeError(f"the moments of {quoted(name)} must be a mean and a deviation, not {quoted(given)}")
    if not np.isfinite(pair).all() or (pair[1] < 0).any():
        raise ValueError(
            f"the moments of {quoted(name)} must be finite, with no deviation below 0, not {quoted(given)}"
        )
    mean, deviation = pair.astype(np.float64).tolist()
    return mean, deviation
