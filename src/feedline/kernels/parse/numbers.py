"""Text to numbers, booleans and missing values, for CSV and JSON alike."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import RECORDS_AHEAD, prefetch
from feedline.kernels.jit import borrowing
from feedline.kernels.parse.kinds import BOOL, CODE, EMPTY, FLOAT, HARD, HUGE, INT, LONG, MISSING, TEXT, YES_NO

_WORDS = {
    **dict.fromkeys(["na", "n/a", "nan", "-nan", "null", "none", "#n/a", "<na>", "\\n", "?"], (MISSING, np.nan)),
    **dict.fromkeys(["inf", "+inf", "infinity", "+infinity"], (FLOAT, np.inf)),
    **dict.fromkeys(["-inf", "-infinity"], (FLOAT, -np.inf)),
    **dict.fromkeys(["yes", "y", "t"], (YES_NO, 1.0)),
    **dict.fromkeys(["no", "n", "f"], (YES_NO, 0.0)),
    "true": (BOOL, 1.0),
    "false": (BOOL, 0.0),
}
# Nine ASCII characters of seven bits each fit one integer.
_WORD_KEYS = np.array([sum(ord(char) << 7 * i for i, char in enumerate(reversed(word))) for word in _WORDS])
_WORD_KINDS = np.array([kind for kind, _ in _WORDS.values()])
_WORD_VALUES = np.array([value for _, value in _WORDS.values()])

_MAX_POWER = 250  # up to this power of ten, no step below overflows or meets a subnormal
_EXACT = 1 << 53
_TENS = np.array([float(10**power) for power in range(23)])
_SIGNS = np.array([1.0, -1.0])  # a table, since the processor cannot predict a branch on the sign
_HALVES = np.array([0.5**power for power in range(64)])


def _power_of_ten(power: int) -> tuple[int, float]:
    """The leading 64 bits of 10**power, rounded down, and the power of two that scales them, times 2**64."""
    scaled = (10 ** max(power, 0) << 1024) // 10 ** max(-power, 0)
    dropped = scaled.bit_length() - 64
    return scaled >> dropped, 2.0 ** (dropped - 1024 + 64)


_POWERS = [_power_of_ten(power) for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_LEADING = np.array([bits for bits, _ in _POWERS], np.uint64)
_SCALES = np.array([scale for _, scale in _POWERS])


@intrinsic  # type: ignore[untyped-decorator]
def _high_product(typing: Any, a: Any, b: Any) -> Any:
    """The upper half of the 128-bit product."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), build


@borrowing
def parse_numbers(
    data: NDArray[np.uint8],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    picks: NDArray[np.int64],
    decimal: int,
    kinds: NDArray[np.uint16],
    ints: NDArray[np.int64],
    floats: NDArray[np.float64],
) -> None:
    """Parse the cells `[row, picks[i]]`, without the blanks around them, into `[i, row]` of the outputs.

    `floats` is correctly rounded, and NaN where there is no number; the caller works out HARD and HUGE cells.
    `ints` is written for INT, LONG and CODE alone.
    """
    for row in range(starts.shape[0]):
        if row + RECORDS_AHEAD < starts.shape[0] and len(picks) > 0:
            prefetch(data, starts[row + RECORDS_AHEAD, picks[0]])
        for pick in range(len(picks)):
            column = np.uint64(picks[pick])
            start, end = starts[row, column], ends[row, column]
            if start < 0 or end > len(data):
                start = end = 0
            while start < end and data[np.uint64(start)] <= 32:
                start += 1
            while start < end and data[np.uint64(end - 1)] <= 32:
                end -= 1
            if start >= end:
                kinds[pick, row] = EMPTY
                floats[pick, row] = np.nan
                continue

            negative = data[np.uint64(start)] == 45
            at = first = start + (negative | (data[np.uint64(start)] == 43))
            digits = np.uint64(0)
            point = -1
            while at < end:
                digit = np.uint64(data[np.uint64(at)]) - np.uint64(48)
                if digit <= np.uint64(9):
                    digits = digits * np.uint64(10) + digit
                elif point < 0 and data[np.uint64(at)] == decimal:
                    point = at
                else:
                    break
                at += 1
            length = at - first - (point >= 0)
            power = point + 1 - at if point >= 0 else 0
            slack = 2
            if length > 19:  # the sum may have wrapped: take the first 19 significant digits
                digits = np.uint64(0)
                for place in range(first, at):
                    if place != point and digits < np.uint64(10**18):
                        digits = digits * np.uint64(10) + np.uint64(data[place] - 48)
                    elif place != point:
                        power += 1
                        slack = 22
            whole = point < 0
            if at + 1 < end and data[at] | 32 == 101:
                whole = False
                down = data[at + 1] == 45
                at += 2 if at + 2 < end and (down or data[at + 1] == 43) else 1
                exponent = 0
                while at < end and 48 <= data[at] <= 57:
                    if exponent < 1 << 40:
                        exponent = exponent * 10 + data[at] - 48
                    at += 1
                power += -exponent if down else exponent

            kind = FLOAT
            value = np.nan
            if at < end or length == 0:
                kind = TEXT
                if end - start <= 9:
                    key = 0
                    for place in range(start, end):
                        byte: Any = np.int64(data[place])
                        key = key << 7 | (byte + 32 if 65 <= byte <= 90 else byte if byte < 128 else 127)
                    for word in range(len(_WORD_KEYS)):
                        if key == _WORD_KEYS[word]:
                            kind, value = _WORD_KINDS[word], _WORD_VALUES[word]
                negative = False
            elif whole:
                if power > 0 or digits > np.uint64((1 << 63) - 1) + np.uint64(negative):
                    kind = HUGE
                else:
                    kind = CODE if length > 1 and data[first] == 48 else INT if digits <= np.uint64(_EXACT) else LONG
                    ints[pick, row] = -np.int64(digits) if negative else np.int64(digits)
                    value = np.float64(digits)
            elif digits <= np.uint64(_EXACT) and -22 <= power <= 22:  # two exact floats: rounded only once
                value = np.float64(digits) / _TENS[-power] if power < 0 else np.float64(digits) * _TENS[power]
            elif digits > np.uint64(0) and -_MAX_POWER <= power <= _MAX_POWER:
                # The true product lies in [low, low + slack). If both ends round alike, so does it.
                shift = leading_zeros(digits)
                low = _high_product(digits << shift, _LEADING[power + _MAX_POWER])
                value = np.float64(low) * _SCALES[power + _MAX_POWER] * _HALVES[shift]
                if np.float64(low) != np.float64(low + np.uint64(slack)):
                    kind = HARD
            else:
                kind = HARD
            kinds[pick, row] = kind
            floats[pick, row] = value * _SIGNS[np.uint64(negative)]
