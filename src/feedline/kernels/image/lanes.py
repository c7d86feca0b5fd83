"""Writing inner loops in LLVM's portable vectors, since numba vectorises only long and simple loops.

The body of an `emitted` function runs once, when a kernel that calls it is compiled. Its arithmetic emits instructions.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from feedline.kernels.intrinsics import pointer

INT8, INT16, INT32, INT64, FLOAT32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


@dataclass(frozen=True)
class Lanes:
    """A vector of floats or signed integers, or one such number. A number beside a vector stands for all its lanes."""

    builder: Any
    value: Any

    def __len__(self) -> int:
        return int(getattr(self.value.type, "count", 1))

    def __add__(self, other: "Operand") -> "Lanes":
        return self._with("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "Operand") -> "Lanes":
        return self._with("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: "Operand") -> "Lanes":
        return self._with("fmul" if self.is_float else "mul", other)

    def __and__(self, other: "Operand") -> "Lanes":
        return self._with("and_", other)

    def __or__(self, other: "Operand") -> "Lanes":
        return self._with("or_", other)

    def __rshift__(self, bits: int) -> "Lanes":
        return self._with("ashr", bits)

    def __abs__(self) -> "Lanes":
        """Of float32."""
        return (self.viewed(INT32, len(self)) & 2**31 - 1).viewed(FLOAT32, len(self))

    @property
    def kind(self) -> Any:
        return getattr(self.value.type, "element", self.value.type)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.kind, ir.IntType)

    def compared(self, how: str, other: "Operand") -> Any:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return compare(how, self.value, self._like(other))

    def where(self, condition: Any, otherwise: "Operand") -> "Lanes":
        return Lanes(self.builder, self.builder.select(condition, self.value, self._like(otherwise)))

    def at_least(self, least: "Operand") -> "Lanes":
        return self.where(self.compared(">", least), least)

    def at_most(self, most: "Operand") -> "Lanes":
        return self.where(self.compared("<", most), most)

    def as_bytes(self) -> "Lanes":
        return self.at_least(0).at_most(255).to(INT8)

    def to(self, kind: Any, signed: bool = True) -> "Lanes":
        """Floats lose their fraction, and integers their upper bits. `signed` is said of the integers."""
        if kind == self.kind:
            return self
        if self.is_float:
            cast = "fptosi" if signed else "fptoui"
        elif not isinstance(kind, ir.IntType):
            cast = "sitofp" if signed else "uitofp"
        else:
            cast = "trunc" if kind.width < self.kind.width else "sext" if signed else "zext"
        return Lanes(self.builder, getattr(self.builder, cast)(self.value, ir.VectorType(kind, len(self))))

    def rounded(self, kind: Any, signed: bool) -> "Lanes":
        """To the nearest integer, or at a tie the even one. It must fit `kind`, of 16 bits at most for a float32."""
        if self.kind == FLOAT32:  # one this large has no fraction, and its low bits are the integer's
            return (self + 1.5 * 2**23).viewed(INT32, len(self)).to(kind)
        signature = ir.FunctionType(self.value.type, [self.value.type])
        rint = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.rint.v{len(self)}f64")
        return Lanes(self.builder, self.builder.call(rint, [self.value])).to(kind, signed)

    def viewed(self, kind: Any, count: int) -> "Lanes":
        return Lanes(self.builder, self.builder.bitcast(self.value, ir.VectorType(kind, count)))

    def mixed(self, other: "Lanes", picks: Sequence[int]) -> "Lanes":
        """A vector of the lanes `picks`, where this vector's are counted first, and then the other's."""
        mask = ir.VectorType(INT32, len(picks))(list(picks))
        return Lanes(self.builder, self.builder.shuffle_vector(self.value, other.value, mask))

    def spread(self, count: int) -> "Lanes":
        one = ir.VectorType(self.kind, 1)(None)
        first = Lanes(self.builder, self.builder.insert_element(one, self.value, INT32(0)))
        return first.mixed(first, [0] * count)

    def _with(self, operation: str, other: "Operand") -> "Lanes":
        return Lanes(self.builder, getattr(self.builder, operation)(self.value, self._like(other)))

    def _like(self, other: "Operand") -> Any:
        is_vector = isinstance(self.value.type, ir.VectorType)
        if not isinstance(other, Lanes):
            return self.value.type([self.kind(other)] * len(self) if is_vector else other)
        return other.spread(len(self)).value if is_vector and other.value.type == self.kind else other.value


Operand = Lanes | float


def zipped(*vectors: Lanes) -> Lanes:
    """The first lane of each of up to four vectors, then the second of each, and so on."""
    count, four = len(vectors[0]), (vectors * 4)[:4]
    one, other = (four[at].mixed(four[at + 1], range(2 * count)) for at in (0, 2))
    return one.mixed(other, [count * each + lane for lane in range(count) for each in range(len(vectors))])


class Total:
    """A sum that grows within loops and conditions."""

    def __init__(self, first: Lanes) -> None:
        self._builder, self._place = first.builder, cgutils.alloca_once_value(first.builder, first.value)

    @property
    def value(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._place))

    def add(self, term: Lanes) -> None:
        self._builder.store((self.value + term).value, self._place)


class Memory:
    """A contiguous array, by its flat indices. Under NUMBA_BOUNDSCHECK they are checked."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._array, self._builder = (context, builder, kind, value), builder
        self.kind, self.signed = context.get_value_type(kind.dtype), getattr(kind.dtype, "signed", True)
        self.is_float = not isinstance(self.kind, ir.IntType)
        array = context.make_array(kind)(context, builder, value)
        self.size = Lanes(builder, array.nitems)
        self.width = Lanes(builder, builder.extract_value(array.shape, kind.ndim - 1))  # of the last axis

    def __getitem__(self, at: Lanes | int) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._pointer(at, self.kind)))

    def load(self, at: Lanes | int, count: int, kind: Any = None) -> Lanes:
        value = self._builder.load(self._pointer(at, ir.VectorType(self.kind, count)), align=1)
        return Lanes(self._builder, value).to(kind or self.kind, self.signed)

    def store(self, at: Lanes | int, lanes: Lanes) -> None:
        """Floats are rounded if the array holds integers."""
        if lanes.is_float and not self.is_float:
            lanes = lanes.rounded(self.kind, self.signed)
        self._builder.store(lanes.value, self._pointer(at, lanes.value.type), align=1)

    def _pointer(self, at: Lanes | int, to: Any) -> Any:
        if self._array[0].enable_boundscheck:  # not by `to`, whose size LLVM rounds up to a power of two
            last = Lanes(self._builder, _index(at)) + (getattr(to, "count", 1) - 1)
            pointer(*self._array, last.value, self.kind)
        return self._builder.bitcast(pointer(*self._array, _index(at), self.kind), to.as_pointer())


def _index(at: Lanes | int) -> Any:
    return at.value if isinstance(at, Lanes) else INT64(at)


def loop(start: Lanes | int, stop: Lanes, step: int = 1) -> Iterator[Lanes]:
    """`range`, for a loop that the kernel runs."""
    with cgutils.for_range_slice(stop.builder, _index(start), stop.value, INT64(step)) as (index, _):
        yield Lanes(stop.builder, index)


def stretches(size: Lanes, *counts: int) -> Iterator[tuple[Lanes, int]]:
    """The starts of vectors that cover `size` values, with the first of `counts` that fits. The last one overlaps."""
    for count in *counts, 1:
        fits = size.compared(">=", count)
        for at in loop(0, size.where(fits, 0), count):
            yield at.at_most(size - count), count
        size = (size * 0).where(fits, size)


def pieces(size: Lanes, count: int) -> Iterator[tuple[Lanes, int]]:
    """`stretches` for work in place: none overlaps, and the rest is taken one by one. `count` is a power of two."""
    for start, stop, lanes in (0, size & -count, count), (size & -count, size, 1):
        for at in loop(start, stop, lanes):
            yield at, lanes


@contextmanager
def when(number: Lanes, how: str, other: Operand) -> Iterator[None]:
    with number.builder.if_then(number.compared(how, other)):
        yield


def emitted(function: Callable[..., None]) -> Any:
    """For kernels to call. `function` gets each array as a `Memory`, and each number as `Lanes`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def wrapped(kind: Any, value: Any) -> Memory | Lanes:
            return Memory(context, builder, kind, value) if isinstance(kind, types.Array) else Lanes(builder, value)

        function(*map(wrapped, signature.args, values))
        return context.get_dummy_value()

    def typed(typing: Any, *kinds: Any) -> Any:
        return types.void(*map(types.unliteral, kinds)), generate

    first = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_ONLY)
    vars(typed)["__signature__"] = inspect.Signature([first, *inspect.signature(function).parameters.values()])
    typed.__name__ = typed.__qualname__ = function.__name__
    return intrinsic(typed)
