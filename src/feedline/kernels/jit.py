"""The one decorator that sets numba's options."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from feedline.kernels.compiler import Compiler, callee
from feedline.kernels.machine_code import MachineCode

Kernel = Callable[..., Any]

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compile would inherit the lock, held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Kernel, **extra: Any) -> Kernel:
    """Compile `function` at its first call, to run without the GIL, and keep the machine code on disk.

    If its name begins with `_`, only other kernels can call it, which is much quicker to compile. Saved code is checked
    against the file that defines the kernel, so its callees belong in that file too.
    """
    options = {"error_model": "numpy", **extra}
    if function.__name__.startswith("_"):
        return cast(Kernel, callee(function, options))
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=Compiler, **options)(function)
    compiled._cache = MachineCode(function)
    compiled.compile = partial(compiled._cache.in_turn, compiled.compile)
    return cast(Kernel, compiled)


def borrowing(function: Kernel, inline: bool = True) -> Kernel:
    """`kernel` without reference counts, which can cost more than a small loop. `function` must allocate no array."""
    return kernel(function, _nrt=False, forceinline=inline)
