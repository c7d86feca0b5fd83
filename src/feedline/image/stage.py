"""One pass of a kernel over the pixels of a block of images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.columns.memory import Array


@dataclass(frozen=True, eq=False)
class Stage:
    """One pass over the pixels: a kernel, its row of `table` for each image, and the `shapes` and `dtype` it gives."""

    shapes: Array
    dtype: np.dtype[Any]
    kernel: Callable[..., None]
    table: Array
    options: tuple[Any, ...]

    def run(self, rows: slice, source: Array, starts: Array, out: Array, places: Array) -> None:
        # numba compiles a kernel again for each mix of writable and read-only arguments.
        source = source.view()
        source.setflags(write=False)
        self.kernel(source, starts.copy(), self.table[rows], *self.options, out, places)


def table_of(*columns: Array) -> Array:
    """`np.column_stack`, in a fraction of its time."""
    table = np.concatenate([each if each.ndim == 2 else each[:, None] for each in columns], axis=1)
    return np.ascontiguousarray(table, np.int64)
