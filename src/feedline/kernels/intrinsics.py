"""Single machine instructions that kernels share: wide loads and stores, finding bytes, and prefetching.

They ignore strides, so arrays must be contiguous. Under NUMBA_BOUNDSCHECK their accesses are checked too.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    """The address of `array.flat[at]`, with no bounds check. `kind` is the array's numba type."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, to: Any) -> Any:
    """A pointer to `array.flat[at]`, cast so that the items from there on load as one value of the LLVM type `to`."""
    if context.enable_boundscheck:
        items = context.get_abi_sizeof(to) // context.get_abi_sizeof(context.get_data_type(kind.dtype))
        size = context.make_array(kind)(context, builder, array).nitems
        for index in at, builder.add(at, at.type(items - 1)):
            cgutils.do_boundscheck(context, builder, index, size)
    return builder.bitcast(address(context, builder, kind, array, at), to.as_pointer())


def store_past_cache(builder: Any, value: Any, target: Any, align: int) -> None:
    """A store that bypasses the CPU cache. Other threads may not see it until the kernel calls `finish_stores`."""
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


@intrinsic  # type: ignore[untyped-decorator]
def integer_at(typing: Any, address: Any) -> Any:
    """The int64 at an address. Nothing can check it, so the caller must hold the array that it lies in."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], ir.IntType(64).as_pointer()), align=1)

    return types.int64(types.int64), build


LANES = 32
WIDE = 64


@intrinsic  # type: ignore[untyped-decorator]
def distance(typing: Any, data: Any, at: Any, a: Any, b: Any, c: Any) -> Any:
    """The distance from `data[at]` to the first byte equal to a, b or c; LANES if the next LANES bytes have none."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = _compare(context, builder, data, args, LANES)
        return builder.zext(builder.cttz(found, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(data, types.int64, types.int64, types.int64, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def matches(typing: Any, data: Any, at: Any, a: Any, b: Any, c: Any) -> Any:
    """A bit for each of the WIDE bytes from `data[at]`, set where it is a, b or c."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _compare(context, builder, data, args, WIDE)

    return types.uint64(data, types.int64, types.int64, types.int64, types.int64), build


def _compare(context: Any, builder: Any, data: Any, args: Any, count: int) -> Any:
    byte, mask = ir.IntType(8), ir.IntType(count)
    vector = ir.VectorType(byte, count)
    loaded = builder.load(pointer(context, builder, data, args[0], args[1], vector), align=1)
    found = mask(0)
    for wanted in args[2:]:
        lane = builder.insert_element(vector(None), builder.trunc(wanted, byte), mask(0))
        lanes = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), count)(None))
        found = builder.or_(found, builder.bitcast(builder.icmp_unsigned("==", loaded, lanes), mask))
    return found


RECORDS_AHEAD = 4
SPAN = 256  # bytes


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, data: Any, at: Any) -> Any:
    """Start loading the SPAN bytes from `data[at]` into the CPU cache. An address out of bounds is harmless."""
    return _hints(data, SPAN, 2)  # into L2, which can have many more loads pending than L1


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_item(typing: Any, data: Any, at: Any) -> Any:
    """Start loading the one item `data[at]` into the CPU cache, such as an entry of a hash table."""
    return _hints(data, 1, 3)


def _hints(data: Any, size: int, nearness: int) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.bitcast(address(context, builder, data, *args), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [start.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [start.type], kind)
        for line in range(0, size, 64):
            builder.call(hint, [builder.gep(start, [word(line)]), word(0), word(nearness), word(1)])  # a read of data
        return context.get_dummy_value()

    return types.none(data, types.int64), build
