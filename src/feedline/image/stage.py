"""A pass of a kernel over a block's images, and taking them through several, as few at a time as fit the CPU cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array

RUN_VALUES = 1 << 19  # values that one stage hands the next at a time

Sink = Callable[[slice, Array, Array], None]  # takes the parts of a `Run`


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


class Runner:
    """A Sink for all of a block's rows in turn, which hands the last stage's images to `sink`.

    A decoder gives one image at a time. The first stage collects those, so that the others are called once for many.
    """

    def __init__(self, stages: Sequence[Stage], sink: Sink) -> None:
        self._stages, self._sink = stages, sink
        self._count = len(stages[0].shapes)
        largest = [int(stage.shapes.prod(axis=1).max()) for stage in stages]
        self._most = min(self._count, max(1, RUN_VALUES // max(largest)))
        sizes = [self._most * size * stage.dtype.itemsize for stage, size in zip(stages, largest, strict=True)]
        # Each stage reads one of two blocks of memory, and writes the other.
        blocks = [memory.empty(max(sizes[turn::2], default=0), np.uint8) for turn in range(2)]
        self._rooms = [
            (blocks[number % 2][: sizes[number]].view(stage.dtype), np.arange(self._most) * largest[number])
            for number, stage in enumerate(stages)
        ]

    def __call__(self, rows: slice, values: Array, starts: Array) -> None:
        room, slots = self._rooms[0]
        done = rows.start
        while len(starts):
            held = done % self._most
            taken = min(len(starts), self._most - held)
            self._stages[0].run(slice(done, done + taken), values, starts[:taken], room, slots[held:])
            done, starts = done + taken, starts[taken:]
            if held + taken == self._most or done == self._count:
                self._finish(slice(done - taken - held, done))

    def _finish(self, rows: slice) -> None:
        values, starts = self._rooms[0]
        for stage, (room, slots) in zip(self._stages[1:], self._rooms[1:], strict=True):
            stage.run(rows, values, starts, room, slots)
            values, starts = room, slots
        self._sink(rows, values, starts[: rows.stop - rows.start])


def through(stages: Sequence[Stage], sink: Sink) -> Sink:
    return Runner(stages, sink) if stages else sink
