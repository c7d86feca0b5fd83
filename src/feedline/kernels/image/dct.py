"""The inverse cosine transform of a JPEG's block, on vectors of eight integers."""

from feedline.kernels.image.lanes import Lanes


def _fixed(factor: float) -> int:
    return round(factor * 2**13)


def inverse_dct(f: list[Lanes], bias: int, shift: int) -> list[Lanes]:
    """Transform across the eight vectors, by the method of Loeffler, Ligtenberg and Moschytz, rounded as by libjpeg."""
    turn = (f[2] + f[6]) * _fixed(0.541196100)
    outer, inner = turn + f[2] * _fixed(0.765366865), turn - f[6] * _fixed(1.847759065)
    plus, minus = (f[0] + f[4]) * _fixed(1) + bias, (f[0] - f[4]) * _fixed(1) + bias
    even = plus + outer, minus + inner, minus - inner, plus - outer

    shared = (f[1] + f[3] + f[5] + f[7]) * _fixed(1.175875602)
    f17, f35 = (f[1] + f[7]) * _fixed(0.899976223), (f[3] + f[5]) * _fixed(2.562915447)
    f15, f37 = shared - (f[1] + f[5]) * _fixed(0.390180644), shared - (f[3] + f[7]) * _fixed(1.961570560)
    odd = (
        f[1] * _fixed(1.501321110) - f17 + f15,
        f[3] * _fixed(3.072711026) - f35 + f37,
        f[5] * _fixed(2.053119869) - f35 + f15,
        f[7] * _fixed(0.298631336) - f17 + f37,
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
