"""The inverse cosine transform, written out in LLVM's portable vectors, since numba vectorises only long loops.

It is compiled into the kernels of `jpeg.py`. After a change here, change that file too, or numba keeps their old code.
"""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

ONE = 1 << 13  # in fixed point


@dataclass(frozen=True)
class Lanes:
    """A vector of eight integers. Arithmetic on it emits LLVM instructions through `builder`."""

    builder: Any
    value: Any

    def __add__(self, other: "Lanes | int") -> "Lanes":
        return self._with(self.builder.add, other)

    def __sub__(self, other: "Lanes") -> "Lanes":
        return self._with(self.builder.sub, other)

    def __mul__(self, factor: float) -> "Lanes":
        return self._with(self.builder.mul, round(factor * ONE))

    def __or__(self, other: "Lanes") -> "Lanes":
        return self._with(self.builder.or_, other)

    def __rshift__(self, bits: int) -> "Lanes":
        return self._with(self.builder.ashr, bits)

    def as_bytes(self) -> "Lanes":
        value = self.value
        for comparison, limit in ("<", value.type([0] * 8)), (">", value.type([255] * 8)):
            value = self.builder.select(self.builder.icmp_signed(comparison, value, limit), limit, value)
        return Lanes(self.builder, self.builder.trunc(value, ir.VectorType(ir.IntType(8), 8)))

    def mixed(self, other: "Lanes", picks: list[int]) -> "Lanes":
        """A vector of the lanes `picks`, where 0 to 7 are this vector's and 8 to 15 are the other's."""
        mask = ir.VectorType(ir.IntType(32), 8)(picks)
        return Lanes(self.builder, self.builder.shuffle_vector(self.value, other.value, mask))

    def _with(self, operation: Any, other: "Lanes | int") -> "Lanes":
        operand = other.value if isinstance(other, Lanes) else self.value.type([other] * 8)
        return Lanes(self.builder, operation(self.value, operand))


def inverse_dct(f: list[Lanes], bias: int, shift: int) -> list[Lanes]:
    """Transform across the eight vectors, by the method of Loeffler, Ligtenberg and Moschytz, rounded as by libjpeg."""
    turn = (f[2] + f[6]) * 0.541196100
    outer, inner = turn + f[2] * 0.765366865, turn - f[6] * 1.847759065
    plus, minus = (f[0] + f[4]) * 1 + bias, (f[0] - f[4]) * 1 + bias
    even = plus + outer, minus + inner, minus - inner, plus - outer

    shared = (f[1] + f[3] + f[5] + f[7]) * 1.175875602
    f17, f35 = (f[1] + f[7]) * 0.899976223, (f[3] + f[5]) * 2.562915447
    f15, f37 = shared - (f[1] + f[5]) * 0.390180644, shared - (f[3] + f[7]) * 1.961570560
    odd = (
        f[1] * 1.501321110 - f17 + f15,
        f[3] * 3.072711026 - f35 + f37,
        f[5] * 2.053119869 - f35 + f15,
        f[7] * 0.298631336 - f17 + f37,
    )
    pairs = list(zip(even, odd, strict=True))
    return [a + b >> shift for a, b in pairs] + [a - b >> shift for a, b in reversed(pairs)]


def transposed(lines: list[Lanes]) -> list[Lanes]:
    """Transpose 8 x 8 values, by swapping the off-diagonal quarters of each square of 2, then 4, then 8."""
    lines = lines.copy()
    for bit in 1, 2, 4:
        picks = [lane - bit + 8 if lane & bit else lane for lane in range(8)]
        for y in range(8):
            if not y & bit:
                upper, lower = lines[y], lines[y + bit]
                lines[y], lines[y + bit] = upper.mixed(lower, picks), upper.mixed(lower, [at + bit for at in picks])
    return lines
