"""The transform that runs image steps on one column."""

from collections.abc import Callable
from functools import partial

import numpy as np

from feedline import arguments
from feedline.columns.block import Block, Columns, naming
from feedline.columns.layout import Layout, Name
from feedline.columns.memory import Array
from feedline.data.identity import spelled
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform
from feedline.errors import quoted
from feedline.image.pixels import from_arrays
from feedline.image.plan import Plan
from feedline.image.step import Decoder, Step
from feedline.plan.permutation import derive

DRAWS = 32  # the numbers set aside for each row and step


class Pipeline(Transform):
    """Steps for a column of images. `ds.map(pipeline)` replaces that column and keeps the others.

    It runs on the loader's threads. A random step depends only on the seed, the epoch and the row.

    Args:
        column: The column's name, or its place where rows are tuples.
        steps: First `Decode` or `DecodeRaw`, unless the column holds arrays of height x width (x channels) already.
        layout: "HWC" gives height x width x channels, and "CHW" channels first, as PyTorch's models expect.

    >>> import feedline as fl
    >>> from feedline.image import CropOrPad, Normalize, Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", Normalize(118, 85), CropOrPad(32, 32), layout="CHW"))
    Dataset(8 rows; image: float32[3, 32, 32])
    """

    _kind = "image"

    def __init__(self, column: Name, *steps: Decoder | Step, layout: str = "HWC") -> None:
        self._column = arguments.column_name("column", column)
        self._layout = arguments.one_of("layout", layout, "HWC", "CHW")
        for number, step in enumerate(steps):
            if not isinstance(step, Decoder | Step):
                raise TypeError(
                    f"a Pipeline takes the steps of feedline.image, such as Decode() or Resize(256), not "
                    f"{quoted(step)}. For a function of your own, use map or random_map before or after it"
                )
            if number and isinstance(step, Decoder):
                raise ValueError(f"{type(step).__name__} must be the first step of a Pipeline")
        self._decoder = steps[0] if steps and isinstance(steps[0], Decoder) else None
        self._steps = tuple(step for step in steps if isinstance(step, Step))

    def __repr__(self) -> str:
        return self._written(repr)

    def _signature(self) -> str:
        return self._written(spelled)

    def _written(self, show: Callable[[object], str]) -> str:
        parts = [self._column, *filter(None, [self._decoder]), *self._steps]
        return f"Pipeline({', '.join(map(show, parts))}, layout={self._layout!r})"

    @cached_property
    def _effects(self) -> Effects:
        random = any(step._random for step in self._steps)
        reads = (self._column, *(self._decoder._reads if self._decoder else ()))
        return Effects(random, reads=reads, writes=(self._column,), bulky=True, borrows=self._column)

    def _apply(self, block: Block, request: Request) -> Block:
        columns = self._columns(block)
        if not columns.data and not len(columns):
            return columns
        columns.require(self._effects.reads)
        with naming(self._column):
            column = columns[self._column]
            plan = Plan(from_arrays(column) if self._decoder is None else self._decoder._open(column, columns))
            # Counted among random steps only, so that adding a plain one changes no random number.
            number = 0
            for step in self._steps:
                number += step._random
                step._plan(plan, partial(_draw, request, number))
            return columns.having({self._column: plan.run(self._layout == "CHW")})

    def _columns(self, block: Block) -> Columns:
        """The images that a user's code made are not collated, since they need not have one size yet."""
        if isinstance(block, Columns) or not len(block):
            return block.to_columns()
        layout = Layout.of(block.rows[0])
        if self._column not in layout.names():
            return block.to_columns()
        others = block.to_columns([name for name in layout.names() if name != self._column])
        data = {name: others.data.get(name, list(values)) for name, values in layout.split(block.rows)}
        return Columns(data, len(block), others.layout)


def _draw(request: Request, step: int, count: int) -> Array:
    from feedline.kernels.permutation import uniform

    epochs = np.broadcast_to(request.epochs, request.indices.shape)
    out = np.empty((len(epochs), count))
    for epoch in set(epochs.tolist()):
        rows = epochs == epoch
        positions = (request.indices[rows, None] * DRAWS + np.arange(count)).ravel()
        points = np.empty(len(positions))
        uniform(np.uint64(derive(request.seed, epoch, step)), positions, points)
        out[rows] = points.reshape(-1, count)
    return out
