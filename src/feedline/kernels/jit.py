"""The one decorator that sets numba's options."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

Kernel = Callable[..., Any]

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compile would inherit the lock, held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Kernel, **extra: bool) -> Kernel:
    """Compile `function` at its first call, to run without the GIL, and keep the machine code on disk.

    numba notices changes only to the file that defines a kernel, so its callees belong in that file too.
    """
    options = {"nogil": True, "error_model": "numpy", **extra}
    try:
        compiled: Kernel = numba.njit(cache=True, **options)(function)
        _name_files_apart(compiled)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        compiled = numba.njit(**options)(function)
    return compiled


def _name_files_apart(compiled: Any) -> None:
    """Use random names for cache files: with numba's 1, 2, 3, ranks compiling at once could overwrite each other's."""
    with suppress(AttributeError):  # numba has no public hook for this
        files = compiled._cache._cache_file
        name = files._data_name
        files._data_name = lambda number: name(secrets.randbits(48))


def borrowing(function: Kernel, inline: bool = True) -> Kernel:
    """`kernel` without reference counts, which can cost more than a small loop. `function` must allocate no array."""
    return kernel(function, _nrt=False, forceinline=inline)
