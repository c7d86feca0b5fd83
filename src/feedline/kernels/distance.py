"""Finding bytes with vector instructions. Like a machine's own instruction, it is shared and does not change."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.kernels.access import pointer

LANES = 32
WIDE = 64


@intrinsic  # type: ignore[untyped-decorator]
def distance(typing: Any, data: Any, at: Any, a: Any, b: Any, c: Any) -> Any:
    """How far from `data[at]` the first a, b or c lies, or LANES: a vector compare, which LLVM does not find."""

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
