"""The transform that runs image steps on one column."""

from collections.abc import Callable, Sequence
from typing import Any

from feedline import arguments
from feedline.columns.block import Block, Columns, Rows, naming
from feedline.columns.collate import is_array_type
from feedline.columns.column import Column
from feedline.columns.layout import Layout, Name
from feedline.columns.ragged import Spans
from feedline.data.identity import spelled
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform
from feedline.errors import DataError, warn
from feedline.image.chains import check_followed, check_order, resizes_first, warn_of_blending
from feedline.image.decode import Decode
from feedline.image.pixels import from_arrays
from feedline.image.plan import Plan
from feedline.image.sizes import sides_in
from feedline.image.step import Decoder, Draw, Step, plan_steps, step_list, walk
from feedline.image.steps.apply import Apply
from feedline.image.steps.views import Views
from feedline.image.targets import Targets


class Pipeline(Transform):
    """Steps for a column of images. `ds.map(pipeline)` replaces that column and keeps the others.

    It runs on the loader's threads. A random step depends only on the seed, the epoch and the row.

    Args:
        column: The column's name, or its place where rows are tuples.
        steps: First `Decode` or `DecodeRaw`, unless the column holds arrays of height x width (x channels) already.
        layout: "HWC" gives height x width x channels, and "CHW" channels first, as PyTorch's models expect.
        masks: One or more columns of masks, which follow the image's geometry and no other step. They are files
            (palette and 16-bit ones too) or arrays, with a class number for each of the image's pixels. They come out
            as height x width in their own type, each pixel taken from the one nearest to its centre.
        boxes: One or more columns of boxes (x1, y1, x2, y2) in pixels, which come out as float32, in a `Ragged` unless
            they are padded. A turned box is the hull of its corners. Each is clipped to the image after every step,
            and vanishes once it has no area. No other column, such as an area, is updated.
        box_labels: One or more columns with a value for each box, which vanishes with it.
        mask_fill: The class number of a mask's padding. Padding that mirrors or extends the image does so to the mask,
            and adds no boxes.
        annotated: For photos with an EXIF turn, whether the masks and boxes were drawn on the "stored" pixels or on
            the "upright" picture. Without it a mask decides where it can, by its size or by an EXIF turn of its own,
            and any other such photo is a `DataError`.

    `RandAugment`, `TrivialAugmentWide`, `Views` and an `Apply` that changes the size are refused with masks or boxes.

    >>> import numpy as np
    >>> import feedline as fl
    >>> from feedline.image import CropOrPad, Normalize, Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", Normalize(118, 85), CropOrPad(32, 32), layout="CHW"))
    Dataset(8 rows; image: float32[3, 32, 32])
    >>> mask = np.array([[0, 7, 7, 3]], np.uint8)
    >>> row = {"image": 30 * mask, "mask": mask, "boxes": [[1, 0, 3, 1], [3, 0, 4, 1]], "labels": [7, 3]}
    >>> steps = Pipeline("image", CropOrPad(2, 2), masks="mask", boxes="boxes", box_labels="labels")
    >>> row = fl.as_dataset([row]).map(steps)[0]
    >>> row["mask"].tolist(), row["boxes"].tolist(), row["labels"].tolist()
    ([[7, 7], [255, 255]], [[0.0, 0.0, 2.0, 1.0]], [7])
    """

    _kind = "image"
    _targets = Targets()

    def __init__(
        self,
        column: Name,
        *steps: Decoder | Step,
        layout: str = "HWC",
        masks: Name | Sequence[Name] | None = None,
        boxes: Name | Sequence[Name] | None = None,
        box_labels: Name | Sequence[Name] | None = None,
        mask_fill: int = 255,
        annotated: str | None = None,
    ) -> None:
        self._column = arguments.column_name("column", column)
        self._layout = arguments.one_of("layout", layout, "HWC", "CHW")
        self._decoder = steps[0] if steps and isinstance(steps[0], Decoder) else None
        self._steps = step_list("a Pipeline", steps[self._decoder is not None :])
        check_order(self._steps)
        targets = Targets.checked(self._column, masks, boxes, box_labels, mask_fill, annotated)
        if targets.names:
            self._targets = targets
            check_followed(self._steps)
        if annotated == "stored" and not isinstance(self._decoder, Decode):
            warn(
                'annotated="stored" turns no mask or box here, since arrays have no EXIF turn. Give it, with the masks '
                "and boxes, to the Pipeline that begins with Decode."
            )
        if isinstance(self._decoder, Decode) and self._decoder.mode == "P":
            warn_of_blending(self._steps)
        if isinstance(self._decoder, Decode) and self._decoder.reduce and not resizes_first(self._steps):
            warn(
                "Decode(reduce=True) decodes these images whole, since it needs a bilinear or bicubic resize of every "
                "image, after nothing but crops and flips. Put the resize first, or leave reduce out."
            )
            self._decoder = Decode(self._decoder.mode)

    def __repr__(self) -> str:
        return self._written(repr)

    def _signature(self) -> str:
        return self._written(spelled)

    def _written(self, show: Callable[[object], str]) -> str:
        parts = [self._column, *filter(None, [self._decoder]), *self._steps]
        return f"Pipeline({', '.join([*map(show, parts), f'layout={self._layout!r}', *self._targets.options()])})"

    @cached_property
    def _effects(self) -> Effects:
        steps = list(walk(self._steps))
        writes = (self._column, *self._targets.names) if self._views is None else self._views._names
        return Effects(
            random=any(step._random for step in steps),
            user_code=any(isinstance(step, Apply) for step in steps),
            reads=(self._column, *(self._decoder._reads if self._decoder else ()), *self._sides, *self._targets.names),
            writes=writes,
            drops=() if self._column in writes else (self._column,),
            bulky=True,
            borrows=self._column,
        )

    @cached_property
    def _sides(self) -> tuple[str, ...]:
        """The columns that steps take sizes from."""
        return tuple(dict.fromkeys(name for step in walk(self._steps) for name in step._reads))

    @cached_property
    def _views(self) -> Views | None:
        return next((step for step in self._steps if isinstance(step, Views)), None)

    def _apply(self, block: Block, request: Request) -> Block:
        columns, loose = self._columns(block)
        columns = self._changed(columns, request)
        if not loose.difference(self._effects.reads):
            return columns
        ragged: dict[Name, Column] = {
            name: column for name, column in columns.data.items() if isinstance(column, Spans)
        }
        return Rows(columns.to_rows(), Columns(ragged, len(columns)))  # a later step may yet give those one size

    def _changed(self, columns: Columns, request: Request) -> Columns:
        if not columns.data and not len(columns):
            return columns
        columns.require(self._effects.reads)
        with naming(self._column):
            column = columns[self._column]
            images = from_arrays(column) if self._decoder is None else self._decoder._open(column, columns)
            plan = Plan(images)
            plan.sides = {name: sides_in(columns, name) for name in self._sides}
            plan.followed = bool(self._targets.names)
            if self._views is not None:
                return self._with_views(self._views, plan, Draw(request), columns)
            plan_steps(self._steps, plan, Draw(request))
            followers = self._targets.followed(columns, images, plan) if plan.followed else {}
            return columns.having({self._column: plan.run(self._layout == "CHW"), **followers})

    def _with_views(self, views: Views, plan: Plan, draw: Draw, columns: Columns) -> Columns:
        for view in views._names:
            if view != self._column and view in columns.data:
                raise DataError("Views would replace this column. Give the view another name.", column=view)
        place = self._steps.index(views)
        number = plan_steps(self._steps[:place], plan, draw)
        made = views._run(plan, self._steps[place + 1 :], draw.inner(number + 1), self._layout == "CHW")
        data: dict[Name, Column] = {}
        for name, column in columns.data.items():
            data.update(made.items() if name == self._column else [(name, column)])
        return Columns(data, len(columns), columns.layout)

    def _columns(self, block: Block) -> tuple[Columns, set[Name]]:
        """The images that a user's code made need not have one size yet. Their columns stay lists, and are named."""
        if isinstance(block, Columns) or not len(block):
            return block.to_columns(), set()
        layout = Layout.of(block.rows[0])
        if self._column not in layout.names():
            return block.to_columns(), set()
        values = dict(layout.split(block.rows))
        own = {self._column, *self._targets.masks, *self._targets.boxes}
        loose = {name for name, each in values.items() if name in own or _uneven_images(each)}
        others = block.to_columns(values.keys() - loose)
        data = {name: others.data.get(name, list(each)) for name, each in values.items()}
        return Columns(data, len(block), others.layout), loose


def _uneven_images(values: Sequence[Any]) -> bool:
    """Whether these are images that cannot be collated before a later Pipeline gives them one size."""
    if not all(is_array_type(type(value)) and len(value.shape) in (2, 3) for value in values):
        return False
    return len({tuple(value.shape[1:]) for value in values}) > 1
