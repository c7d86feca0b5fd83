"""Telling one source of rows from another. Loader states store these digests, so their recipes never change."""

import hashlib
import io
import pickle
from collections.abc import Mapping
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


def digest(*parts: Any) -> str:
    """A short hash of arrays, bytes, and values with a stable `str`."""
    total = hashlib.blake2b(digest_size=12)
    for part in parts:
        if isinstance(part, np.ndarray):
            data = np.ascontiguousarray(part, part.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
        else:
            data = memoryview(part if isinstance(part, bytes) else str(part).encode(errors="backslashreplace"))
        total.update(len(data).to_bytes(8, "little"))
        total.update(data)
    return total.hexdigest()


def exact(value: Any) -> bytes | str:
    """All of a value, for `digest`; or only its type's name, if it cannot be pickled."""
    if isinstance(value, str | bytes):
        return repr(value)
    written = io.BytesIO()
    try:
        _Steady(written, protocol=5).dump(value)
    except (TypeError, pickle.PicklingError):
        return type(value).__qualname__
    return written.getvalue()


class _Steady(pickle.Pickler):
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
