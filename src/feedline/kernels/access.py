"""Loads and stores of several items at once, for kernels' intrinsics. Like instructions, they do not change.

They ignore strides, so arrays must be contiguous. Under NUMBA_BOUNDSCHECK they are checked as indices are.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    """Of `array.flat[at]`, unchecked. `kind` is the array's numba type."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, to: Any) -> Any:
    """To the items from `array.flat[at]`, as one value of the LLVM type `to`."""
    if context.enable_boundscheck:
        items = context.get_abi_sizeof(to) // context.get_abi_sizeof(context.get_data_type(kind.dtype))
        size = context.make_array(kind)(context, builder, array).nitems
        for index in at, builder.add(at, at.type(items - 1)):
            cgutils.do_boundscheck(context, builder, index, size)
    return builder.bitcast(address(context, builder, kind, array, at), to.as_pointer())


def store_past_cache(builder: Any, value: Any, target: Any, align: int) -> None:
    """Other threads may see it late, until the kernel calls `finish_stores`."""
    store = builder.store(value, target, align)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


@intrinsic  # type: ignore[untyped-decorator]
def finish_stores(typing: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), build


@intrinsic  # type: ignore[untyped-decorator]
def word_at(typing: Any, data: Any, at: Any) -> Any:
    """Eight bytes from `data[at]`, the first in the lowest bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(pointer(context, builder, data, args[0], args[1], ir.IntType(64)), align=1)

    return types.uint64(data, types.int64), build
