"""Output memory, recycled: fresh pages cost more than the copy that fills them."""

import math
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

SMALLEST = 1 << 16  # malloc recycles smaller blocks well enough
KEPT = 1 << 30  # at most, and only what was once in use
ALIGNMENT = 64
MOST_TASK_BYTES = 1 << 28  # a task is sized by earlier batches, and stops here if its own prove much larger

# No lock: a finaliser may run at any allocation, in any thread, and list.pop and list.append are atomic.
_free: defaultdict[int, list[Array]] = defaultdict(list)


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Like `np.empty`. The memory is used again only once the array and every view of it have died."""
    kind = np.dtype(dtype)
    count = math.prod(shape) if isinstance(shape, tuple) else int(shape)
    size = int(count) * kind.itemsize
    if not SMALLEST <= size <= KEPT or kind.hasobject:
        return np.empty(shape, kind)
    capacity = 1 << (size - 1).bit_length()
    memory = _idle(capacity)
    if memory is None:
        memory = np.empty(capacity + ALIGNMENT, np.uint8)
        memory = memory[-memory.ctypes.data % ALIGNMENT :][:capacity]
    # NumPy points every view at `owner` only because its own base is no array: hence the memoryview.
    owner = np.frombuffer(memory.data, kind, count)
    weakref.finalize(owner, _recycle, memory).atexit = False
    return owner.reshape(shape)


def release() -> None:
    """Give the idle memory back to the system."""
    _free.clear()


def _idle(capacity: int) -> Array | None:
    """A larger block will do: tasks vary in size, and a set of blocks for each size would all have to be paged in."""
    for times in (1, 2, 4):
        with suppress(IndexError):
            return _free[times * capacity].pop()
    return None


def _recycle(memory: Array) -> None:
    if len(memory) + sum(capacity * len(idle) for capacity, idle in _free.copy().items()) <= KEPT:
        _free[len(memory)].append(memory)


def read_only(array: Array) -> Array:
    """A view for a kernel, which numba would else compile for both writable and read-only arrays."""
    view = array.view()
    view.flags.writeable = False
    return view
