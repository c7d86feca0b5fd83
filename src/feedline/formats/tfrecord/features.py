"""What a user may declare about a feature."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.numbers import misfits
from feedline.errors import quoted

_DTYPES = {"int64": "int64", "int": "int64", "float32": "float32", "float": "float32"}
_DTYPES |= {"bytes": "bytes", "string": "bytes", "str": "str"}


@dataclass(frozen=True)
class FixedLenFeature:
    """A feature with the same number of values in every record, or in every step of a SequenceExample's list.

    Args:
        shape: Such as `[]` for one value, or `[28, 28]`.
        dtype: "int64", "float32", "bytes" (TensorFlow's "string"), or "str" for UTF-8 text. Python's, NumPy's and
            TensorFlow's types of those names do too.
        default_value: For records without the feature, which are otherwise bad: one value, or as many as the shape.

    >>> FixedLenFeature([2], "int64", default_value=-1)
    FixedLenFeature(shape=(2,), dtype='int64', default_value=(-1, -1))
    """

    shape: Any
    dtype: Any
    default_value: Any = None

    _spelling = "FixedLenFeature(shape, dtype, default_value)"

    def __post_init__(self) -> None:
        sizes = self.shape if isinstance(self.shape, Iterable) else [self.shape]
        object.__setattr__(self, "shape", tuple(arguments.whole("each size in shape", size) for size in sizes))
        object.__setattr__(self, "dtype", _dtype(self.dtype))
        if self.default_value is not None:
            object.__setattr__(self, "default_value", _default(self.default_value, self.dtype, self.shape))


@dataclass(frozen=True)
class VarLenFeature:
    """A feature with any number of values: a ragged column, whose row is empty where a record lacks the feature.

    Args:
        dtype: As for `FixedLenFeature`.

    >>> VarLenFeature(int)
    VarLenFeature(dtype='int64')
    """

    dtype: Any

    _spelling = "VarLenFeature(dtype)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _dtype(self.dtype))


Feature = FixedLenFeature | VarLenFeature


def checked_features(features: Any) -> dict[str, Feature]:
    if not isinstance(features, Mapping) or not all(isinstance(name, str) for name in features):
        raise TypeError(
            f'features must be a dict such as {{"label": FixedLenFeature([], "int64")}}, not {quoted(features)}'
        )
    if not features:
        raise ValueError("features is empty. Name at least one, or leave it out to read them all.")
    return {name: _feature(name, feature) for name, feature in features.items()}


def _feature(name: str, feature: Any) -> Feature:
    """Recognised by the class's name, so that TensorFlow's own feature objects are accepted too."""
    if type(feature).__name__ == "FixedLenFeature":
        return FixedLenFeature(feature.shape, feature.dtype, feature.default_value)
    if type(feature).__name__ == "VarLenFeature":
        return VarLenFeature(feature.dtype)
    raise TypeError(f"the feature {quoted(name)} must be a FixedLenFeature or a VarLenFeature, not {quoted(feature)}")


def _dtype(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", None) or getattr(dtype, "name", None)
    if name not in _DTYPES:
        raise ValueError(
            f'dtype must be "int64", "float32", "bytes" or "str", as in a TFRecord, not {quoted(dtype)}. '
            "For another type, cast the column afterwards."
        )
    return _DTYPES[name]


def _default(given: Any, dtype: str, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The default as a flat tuple, with a value for each place in `shape`."""
    values = np.asarray(given, object if dtype in ("bytes", "str") else None).reshape(-1)
    if values.dtype == object:
        fits = dtype in ("bytes", "str") and all(isinstance(value, str | bytes) for value in values)
    else:
        fits = values.dtype.kind in "biuf" and misfits(values, np.dtype(dtype), rounding=True) is None
    if not fits or len(values) not in (1, math.prod(shape)):
        raise ValueError(f"default_value must be {dtype}, one value or of shape {list(shape)}, not {quoted(given)}")
    if values.dtype == object:
        flat = [value.encode() if isinstance(value, str) else value for value in values]
    else:
        flat = values.astype(dtype).tolist()
    return tuple(flat * (math.prod(shape) if len(flat) == 1 else 1))
