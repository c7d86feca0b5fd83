"""Telling one source of rows from another.

An *identity* goes into loader states, and a *signature* names a saved cache. Users keep both, so the text that goes
into their digests never changes: it is spelled out here and in each `_spelling`, and never taken from a class's name.
"""

import dataclasses
import hashlib
import io
import pickle
from collections.abc import Iterable, Mapping
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.collate import as_array, is_array_type
from feedline.columns.memory import Array

SAMPLED_ROWS = 64
SAMPLED_ITEMS = 64


class Identity(NamedTuple):
    """`content` is a digest of sizes and sampled values; `kinds` names the transforms. No path or function is in it."""

    content: str
    kinds: tuple[str, ...] = ()

    def then(self, kind: str, *detail: Any) -> "Identity":
        return Identity(digest(self.content, *detail) if detail else self.content, (*self.kinds, kind))

    def __str__(self) -> str:
        return f"Identity(content={self.content!r}, kinds={self.kinds!r})"


def spelled(value: Any) -> str:
    """The text that stands for a value in a signature. It is the `repr`, but for feedline's own classes.

    Such a class sets `_spelling = "Name(field, field)"` to the name and fields that it was first released with. A
    field that has been renamed since is listed as `old=new`.
    """
    if hasattr(type(value), "_spelling"):
        first, later = spelled_fields(value)
        return f"{label(value)}({', '.join([*(f'{name}={text}' for name, text in first.items()), *later])})"
    if type(value) is dict:
        return f"{{{', '.join(f'{spelled(key)}: {spelled(item)}' for key, item in value.items())}}}"
    if type(value) is tuple:
        return f"({', '.join(map(spelled, value))}{',' * (len(value) == 1)})"
    return repr(value)


def label(value: Any) -> str:
    """The name in its `_spelling`."""
    name: str = value._spelling.partition("(")[0]
    return name


def spelled_fields(value: Any) -> tuple[dict[str, str], list[str]]:
    """The fields in its `_spelling`, by name; and as `name=value`, those of its other fields that have been set.

    So a new option changes no signature while it has its default. A field with `repr=False` is no option.
    """
    listed = filter(None, value._spelling.partition("(")[2].removesuffix(")").split(", "))
    first = {entry.rpartition("=")[2]: entry.partition("=")[0] for entry in listed}
    if dataclasses.is_dataclass(value):
        defaults = {field.name: field.default for field in dataclasses.fields(value) if field.repr}
    else:
        defaults = value._field_defaults
    texts = {name: spelled(getattr(value, name)) for name in first | defaults}
    later = [name for name in defaults if name not in first and texts[name] != spelled(defaults[name])]
    return {old: texts[name] for name, old in first.items()}, [f"{name}={texts[name]}" for name in later]


def digest(*parts: Any) -> str:
    """A short hash of arrays, bytes, and values with a stable `str`."""
    total = hashlib.blake2b(digest_size=12)
    for part in parts:
        data = _bytes_of(part)
        total.update(len(data).to_bytes(8, "little"))
        total.update(data)
    return total.hexdigest()


def digest_of_parts(size: int, parts: Iterable[Array]) -> str:
    """The `digest` of one array of `size` bytes, which comes in parts."""
    total = hashlib.blake2b(size.to_bytes(8, "little"), digest_size=12)
    for part in parts:
        total.update(_bytes_of(part))
    return total.hexdigest()


def _bytes_of(part: Any) -> memoryview:
    if isinstance(part, np.ndarray):
        return np.ascontiguousarray(part, part.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
    return memoryview(part if isinstance(part, bytes) else str(part).encode(errors="backslashreplace"))


def exact(value: Any) -> bytes | str:
    """All of a value, for `digest`; or only its type's name, if it cannot be pickled."""
    if isinstance(value, str | bytes):
        return repr(value)
    written = io.BytesIO()
    try:
        _StablePickler(written, protocol=5).dump(value)
    except (TypeError, pickle.PicklingError):
        return type(value).__qualname__
    return written.getvalue()


class _StablePickler(pickle.Pickler):
    """Without what differs between runs: a tensor's pickle holds an address, and a local class cannot be found."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType) and "<" in obj.__qualname__:
            return str, (obj.__qualname__,)
        if is_array_type(type(obj)) and not isinstance(obj, np.ndarray):
            return np.array, (as_array(obj),)
        return NotImplemented


def spread(size: int) -> Array:
    """The indices of a sample of rows, from the first to the last."""
    count = min(size, SAMPLED_ROWS)
    return np.array([i * (size - 1) // max(1, count - 1) for i in range(count)], np.int64)


def sketch(value: Any) -> Any:
    """A bounded part of a row, in plain values. Objects whose text may differ between runs are left out."""
    if isinstance(value, np.ndarray | np.generic):
        flat = np.asarray(value).reshape(-1)
        items = [sketch(item) for item in flat[spread(len(flat))].tolist()]
        return [value.shape, items] if value.shape else items[0]
    if isinstance(value, str | bytes):
        return [len(value), ascii(value[: 4 * SAMPLED_ITEMS])]
    if isinstance(value, Mapping):
        return [[sketch(key), sketch(item)] for key, item in islice(value.items(), SAMPLED_ITEMS)]
    if isinstance(value, list | tuple):
        return [len(value), [sketch(item) for item in value[:SAMPLED_ITEMS]]]
    return value if type(value) in (bool, int, float) else None
