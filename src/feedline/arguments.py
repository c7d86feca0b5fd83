"""Checks of users' arguments, so that a wrong one fails where it is given."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from feedline.errors import quoted


def whole(name: str, value: Any, *, least: int = 0) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {quoted(value)}")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def whole_or_none(name: str, value: Any, *, least: int = 0) -> int | None:
    return None if value is None else whole(name, value, least=least)


def positive(name: str, value: Any) -> float:
    """A finite number above 0. A whole one becomes an int."""
    if not isinstance(value, float | np.floating):
        return whole(name, value, least=1)
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value}")
    return int(value) if float(value).is_integer() else float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {quoted(value)}")
    return bool(value)


def one_of(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(quoted, choices))}, not {quoted(value)}")
    return value


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {quoted(value)}")
    checked: Callable[..., Any] = value
    return checked


def column_name(name: str, value: Any) -> str | int:
    """A column is named by a string, or by its place where rows are tuples."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise TypeError(f"{name} must be the name of a column, not {quoted(value)}")
    return value


def column_names(name: str, values: Any) -> tuple[str | int, ...]:
    """One name or several, as a tuple."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    names = tuple(column_name(name, value) for value in values)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{name} must name at least one column, and none twice, not {quoted(list(names))}")
    return names


def by_column(name: str, value: Any) -> dict[str | int, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} takes a dict whose keys are column names, not {quoted(value)}")
    return {column_name(f"a key of {name}", key): item for key, item in value.items()}


def number_dtype(name: str, value: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] | None = None if value is None else np.dtype(value)
    except TypeError:
        dtype = None
    if dtype is None or dtype.kind not in "biuf":
        raise TypeError(f'{name} must be a NumPy number type such as "float32" or "int64", not {quoted(value)}')
    return dtype


def skips(on_error: Any) -> bool:
    return one_of("on_error", on_error, "raise", "skip") == "skip"
