"""Asking the processor for memory ahead of its use. It changes no result, so kernels may share it across files."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.kernels.access import address

RECORDS_AHEAD = 4
SPAN = 256  # bytes


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, data: Any, at: Any) -> Any:
    """Begin to load the SPAN from `data[at]`, where a shuffled record lies. Any address is harmless."""
    return _hints(data, SPAN, 2)  # the second-level cache can await many more lines than the first


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_item(typing: Any, data: Any, at: Any) -> Any:
    """Begin to load `data[at]` alone, as for an entry of a hash table."""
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
