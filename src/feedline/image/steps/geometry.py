"""Steps that crop, pad, flip and resize."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.errors import quoted, warn
from feedline.image.moves import MARGINS
from feedline.image.plan import Plan
from feedline.image.resampling import METHODS
from feedline.image.sizes import named_in
from feedline.image.step import Draw, Step, chance, numbers, positive_range, several, side, sides


class Sized(Step):
    """A step whose `size` may name columns."""

    size: int | Sequence[int | str]

    @property
    def _size(self) -> tuple[int | str, ...]:
        return size_or_columns(self.size)

    @property
    def _reads(self) -> tuple[str, ...]:
        return named_in(self._size)


@dataclass(frozen=True)
class CenterCrop(Sized):
    """Keep the middle of the image, as torchvision does. A smaller image is padded with zeros.

    Args:
        size: The height and width, or the names of two columns that hold them; or one number for a square.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[1, 2, 3, 4, 5]]], np.uint8)})
    >>> row.map(Pipeline("image", CenterCrop((1, 3))))[0]["image"][..., 0]
    array([[2, 3, 4]], dtype=uint8)
    """

    size: int | Sequence[int | str]

    _spelling = "CenterCrop(size)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", self._size)

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size = plan.sizes(self._size)
        spare = plan.size - size
        plan.window(np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)), size)
        plan.fixed = _fixed(self._size)


@dataclass(frozen=True)
class CropOrPad(Step):
    """Crop or pad with zeros around the middle, as `tf.image.resize_with_crop_or_pad` does.

    Args:
        height: The height in pixels, or the name of a column. An odd row is cut from the bottom, or added there.
        width: The width in pixels, or the name of a column. An odd column is cut from the right, or added there.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[1, 2, 3, 4, 5]]], np.uint8)})
    >>> row.map(Pipeline("image", CropOrPad(2, 2)))[0]["image"][..., 0].tolist()
    [[2, 3], [0, 0]]
    """

    height: int | str
    width: int | str

    _spelling = "CropOrPad(height, width)"

    def __post_init__(self) -> None:
        given = {"height": self.height, "width": self.width}
        vars(self).update({name: side(name, value) for name, value in given.items() if not isinstance(value, str)})

    @property
    def _reads(self) -> tuple[str, ...]:
        return named_in((self.height, self.width))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size = plan.sizes((self.height, self.width))
        spare = plan.size - size
        plan.window(np.sign(spare) * (abs(spare) // 2), size)
        plan.fixed = _fixed((self.height, self.width))


@dataclass(frozen=True)
class RandomCrop(Sized):
    """Crop at a random place, as torchvision does.

    Args:
        size: The height and width, or the names of two columns that hold them; or one number for a square.
        padding: Pixels to add first: on every side, as (left and right, top and bottom), or as
            (left, top, right, bottom).
        pad_if_needed: Pad an image that is still too small, which is otherwise a `DataError`.
        fill: The value of constant padding, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric", as in `np.pad`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> tiny = fl.as_dataset({"image": np.zeros((8, 32, 32, 3), np.uint8)})
    >>> tiny.map(Pipeline("image", RandomCrop(32, padding=4, padding_mode="reflect")))
    Dataset(8 rows; image: uint8[32, 32, 3])
    """

    size: int | Sequence[int | str]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: float | Sequence[float] = 0
    padding_mode: str = "constant"

    _random = True
    _spelling = "RandomCrop(size, padding, pad_if_needed, fill, padding_mode)"

    def __post_init__(self) -> None:
        vars(self).update(
            size=self._size,
            padding=self._margins(),
            pad_if_needed=arguments.flag("pad_if_needed", self.pad_if_needed),
            fill=numbers("fill", self.fill),
        )
        arguments.one_of("padding_mode", self.padding_mode, "constant", *MARGINS)
        has_fill, has_mode = any(numbers("fill", self.fill)), self.padding_mode != "constant"
        if (has_fill or has_mode) and not any(self._margins()) and not self.pad_if_needed:
            warn("RandomCrop ignores fill and padding_mode, since it adds no padding. Give padding or pad_if_needed.")
        elif has_fill and has_mode:
            warn(f'RandomCrop ignores fill with padding_mode="{self.padding_mode}". Remove one of the two.')

    def _margins(self) -> tuple[int, ...]:
        return (sides("padding", 0 if self.padding is None else self.padding, 2, 4, least=0) * 4)[:4]

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size, fill = plan.sizes(self._size), numbers("fill", self.fill)
        left, top, right, bottom = self._margins()
        plan.pad((top, left), (bottom, right), fill, self.padding_mode)
        if self.pad_if_needed:
            lack = np.maximum(size - plan.size, 0)
            plan.pad(lack, lack, fill, self.padding_mode)
        room = plan.size - size
        small = (room.min(axis=1) < 0) & plan.chosen
        if small.any():
            height, width = size[small.argmax()].tolist()
            problem = f"RandomCrop needs at least {height} x {width}. Resize it first, or give pad_if_needed=True"
            plan.require(~small, problem)
        plan.window(_offsets(room, draw(2)), size)
        plan.fixed = _fixed(self._size)


@dataclass(frozen=True)
class RandomFlip(Step):
    """Mirror the image from left to right at random, as torchvision's `RandomHorizontalFlip` does.

    Args:
        p: The chance of a flip.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[1, 2, 3]]], np.uint8)})
    >>> row.map(Pipeline("image", RandomFlip(p=1)))[0]["image"][..., 0]
    array([[3, 2, 1]], dtype=uint8)
    """

    p: float = 0.5

    _random = True
    _spelling = "RandomFlip(p)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", chance(self.p))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        plan.flip(draw(1)[:, 0] < self.p)


@dataclass(frozen=True)
class RandomVerticalFlip(Step):
    """Turn the image upside down at random, as in a mirror below it.

    Args:
        p: The chance of a flip.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> square = fl.as_dataset({"image": np.array([[[1, 2], [3, 4]]], np.uint8)})
    >>> square.map(Pipeline("image", RandomVerticalFlip(p=1)))[0]["image"][..., 0].tolist()
    [[3, 4], [1, 2]]
    """

    p: float = 0.5

    _random = True
    _spelling = "RandomVerticalFlip(p)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", chance(self.p))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        plan.flip(draw(1)[:, 0] < self.p, axis=0)


TRIES = 10  # random rectangles, of which the first that fits is taken
PILLOW_METHODS = {0: "nearest", 2: "bilinear", 3: "bicubic"}  # as torchvision reads Pillow's constants


@dataclass(frozen=True)
class Resize(Sized):
    """Resize, as torchvision does. Integer pixels are rounded, and keep their type.

    Args:
        size: The height and width, or the names of two columns that hold them; or one number, for the shorter side,
            which keeps the proportions.
        interpolation: "bilinear", "bicubic", "nearest" or "nearest-exact", or torchvision's constant for one.
        max_size: With one number as `size`, the most that the longer side may be.
        antialias: Average over all the pixels when shrinking, as Pillow does. Without it, as OpenCV and TensorFlow do.
        cover: Keep the proportions, and be just large enough to cover `size`. A crop to `size` then cuts one side only,
            and costs only the pixels that it keeps.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", Resize(15)))
    Dataset(8 rows; image: uint8[15, 20, 3])
    >>> photos.map(Pipeline("image", Resize((6, 20), cover=True)))
    Dataset(8 rows; image: uint8[15, 20, 3])
    """

    size: int | Sequence[int | str]
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True
    cover: bool = field(default=False, kw_only=True)

    _spelling = "Resize(size, interpolation, max_size, antialias)"

    def __post_init__(self) -> None:
        size = self._size[: len(several(self.size))]
        max_size = None if self.max_size is None else side("max_size", self.max_size)
        if max_size is not None and (len(size) == 2 or max_size <= int(size[0])):
            raise ValueError("max_size needs one number as size, and must be greater than it")
        cover = arguments.flag("cover", self.cover)
        if cover and max_size is not None:
            raise ValueError("an image that is held to max_size may not cover size. Leave out max_size or cover")
        vars(self).update(size=size, max_size=max_size, cover=cover, **sampling(self.interpolation, self.antialias))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size, fixed = plan.sizes(self._size), _fixed(self._size)
        if self.cover or len(several(self.size)) == 1:
            size = self._covering(plan.size, size)
            if fixed and plan.fixed:
                fixed = _fixed(self._covering(np.array([plan.fixed]), np.array([fixed]))[0].tolist())
            else:
                fixed = None
        plan.resize(size, self.interpolation, self.antialias)
        plan.fixed = fixed

    def _covering(self, sizes: Array, least: Array) -> Array:
        scaled: Array = np.maximum(least, sizes * least[:, ::-1] // np.maximum(sizes[:, ::-1], 1))
        if self.max_size is None:
            return scaled
        longer = scaled.max(axis=1, keepdims=True)
        return np.where(longer > self.max_size, np.maximum(scaled * self.max_size // longer, 1), scaled)


@dataclass(frozen=True)
class RandomResizedCrop(Sized):
    """Crop a random part of the image, and resize it, as torchvision does.

    Args:
        size: The height and width, or the names of two columns that hold them; or one number for a square.
        scale: The least and greatest share of the image's area.
        ratio: The least and greatest width over height of the part.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", RandomResizedCrop(24, scale=(0.5, 1))))
    Dataset(8 rows; image: uint8[24, 24, 3])
    """

    size: int | Sequence[int | str]
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    _random = True
    _spelling = "RandomResizedCrop(size, scale, ratio, interpolation, antialias)"

    def __post_init__(self) -> None:
        vars(self).update(
            size=self._size,
            scale=positive_range("scale", self.scale, zero=True),
            ratio=positive_range("ratio", self.ratio),
            **sampling(self.interpolation, self.antialias),
        )

    def _plan(self, plan: Plan, draw: Draw) -> None:
        points = draw(2 * TRIES + 2)
        height, width = plan.size[:, :1], plan.size[:, 1:]
        tries = rectangles(plan.size, points, self.scale, self.ratio)
        fits = np.all((tries > 0) & (tries <= plan.size[:, None]), axis=2)
        # Where none fits: the largest part in the middle whose ratio is allowed.
        largest = np.minimum(plan.size, np.rint(np.hstack([width / self.ratio[0], height * self.ratio[1]])))
        found = fits.any(axis=1, keepdims=True)
        part = np.where(found, tries[np.arange(len(tries)), fits.argmax(axis=1)], np.maximum(largest, 1))
        room = plan.size - part.astype(np.int64)
        plan.window(np.where(found, _offsets(room, points[:, -2:]), room // 2), part)
        plan.resize(plan.sizes(self._size), self.interpolation, self.antialias)
        plan.fixed = _fixed(self._size)


def rectangles(size: Array, points: Array, scale: Sequence[float], ratio: Sequence[float]) -> Array:
    """TRIES heights and widths for each image, from its first 2 * TRIES points. `ratio` is of width over height."""
    areas = size.prod(axis=1, keepdims=True) * np.interp(points[:, :TRIES], (0, 1), scale)
    ratios = np.exp(np.interp(points[:, TRIES : 2 * TRIES], (0, 1), np.log(ratio)))
    sizes: Array = np.rint(np.stack([np.sqrt(areas / ratios), np.sqrt(areas * ratios)], axis=2))
    return sizes


def _offsets(room: Array, points: Array) -> Array:
    """Random offsets from 0 to `room` inclusive, all equally likely, given `points` in [0, 1)."""
    return np.array(points * (room + 1), np.int64)


def sampling(interpolation: Any, antialias: Any) -> dict[str, Any]:
    return {"interpolation": method_named(interpolation, *METHODS), "antialias": arguments.flag("antialias", antialias)}


def method_named(interpolation: Any, *methods: str) -> str:
    name = getattr(interpolation, "value", interpolation)
    return arguments.one_of("interpolation", PILLOW_METHODS.get(name, name) if type(name) is int else name, *methods)


def size_or_columns(value: Any, name: str = "size") -> tuple[int | str, ...]:
    """A height and a width, each in pixels or as the name of a column."""
    if isinstance(value, str):
        raise TypeError(f'{name} takes the names of two columns, as in ("height", "width"), not {quoted(value)}')
    if isinstance(value, tuple | list) and len(value) == 2:
        return tuple(each if isinstance(each, str) else side(name, each) for each in value)
    size = sides(name, value, 2)
    return size[0], size[-1]


def _fixed(size: Sequence[int | str]) -> tuple[int, int] | None:
    height, width = size
    return None if isinstance(height, str) or isinstance(width, str) else (height, width)
