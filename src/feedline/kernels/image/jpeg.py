"""Decoding a part of a baseline JPEG (ITU-T T.81), in integers that give exactly libjpeg's pixels.

Every Huffman code is read, so damage is found wherever it lies. Only the wanted blocks are turned into samples: 8 x 8
of them, or for an image at an eighth of its size one for each luma block.
"""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.image.dct import inverse_dct, transposed
from feedline.kernels.image.lanes import INT8, INT16, INT32, Lanes, Memory, emitted, stretches, zipped
from feedline.kernels.intrinsics import pointer
from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]

# A Huffman table has three parts. The first maps the next PEEK bits to the entry of the code that they begin with. The
# part from SEVERAL maps them to the sum of the entries of all codes within them, to skip blocks quickly. The part from
# LONG has the codes of more than PEEK bits, indexed by the next 16 bits minus the first such code.
PEEK = 11
SEVERAL, LONG = 1 << PEEK, 2 << PEEK
TABLE = LONG + (256 << 15 - PEEK)

# An entry is `value mask << 16 | move << 8 | bits`: `bits` counts the code and its value, and `move` the coefficients
# that it advances by. If `bits` is 0, the code is in the LONG part, and the upper 16 bits are that part's first code.
BAD, END = 64, 128  # special moves, too large for a real one: an invalid code, and the end of the block
NO_CODE = BAD << 8 | 1

MARGIN = 64 * 4 + 16  # bytes that one block may read past the data's end


def _zigzag() -> Array:
    """The index in the block of each coefficient, in zigzag order. Any past the block's end get the spare index 64."""
    places = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[0] if sum(at) % 2 else at[1]))
    return np.array([8 * y + x for y, x in places] + [64] * END, np.uint8)


ZIGZAG = _zigzag()
# What each cosine adds up to over the first half of a block, in 13-bit fixed point. Over the second it is the opposite.
HALVES = np.rint([np.cos(np.arange(1, 8, 2) * n * np.pi / 16).sum() * 2**13.5 for n in range(8)]).astype(np.int64)


@kernel
def fill_table(definition: Array, is_ac: bool, table: Array) -> bool:
    """Fill `table` from a JPEG's definition: 16 counts of codes by length, then the symbols. False if it is invalid."""
    table[:] = NO_CODE
    code, at, first_long = 0, 16, 0
    for length in range(1, 17):
        first_long = code if length == PEEK + 1 else first_long
        span = 1 << 16 - length
        for _ in range(definition[length - 1]):
            zeros, size = definition[at] >> 4, definition[at] & 15
            if code + span >= 1 << 16 or (zeros and not is_ac):
                return False
            move = END if is_ac and not size and zeros < 15 else zeros + 1
            entry = ((1 << size) - 1) << 16 | move << 8 | length + size
            if length <= PEEK:
                table[code >> 16 - PEEK :][: span >> 16 - PEEK] = entry
            else:
                table[LONG + code - first_long :][:span] = entry
                table[code >> 16 - PEEK] = first_long << 16 | BAD << 8
            code, at = code + span, at + 1
    for peek in range(is_ac << PEEK):  # a block has only one DC code
        total = table[peek] & 0xFFFF
        while total & 255 < PEEK and total >> 8 < BAD - 16:
            entry = table[(peek << (total & 255)) % (1 << PEEK)]
            # The code must lie within the bits that were seen, though its value need not.
            if entry >> 8 & BAD or entry >> 16 < (1 << max(0, (total + entry & 255) - PEEK)) - 1:
                break
            total += entry & 0xFFFF
        table[SEVERAL + peek] = total
    return True


@kernel
def decode_blocks(data: Array, tables: Array, steps: Array, grid: Any, wanted: Any, luma: Array, chroma: Array) -> bool:
    """Decode the wanted blocks. False unless `data` begins with an undamaged scan of 3 components and the end marker.

    `tables` has the DC and the AC table of luma, then of chroma, and `steps` each component's quantiser. `grid` is the
    rows and columns of units, the rows and columns of luma blocks in a unit, and the units between restart markers.
    `wanted` is the first row and column of the units that `luma` and the two planes of `chroma` have room for, and
    their counts. At an eighth of the size, which the size of `luma` tells, the three planes have one shape.
    """
    clean = np.empty(len(data) + MARGIN, np.uint8)
    block, levels = np.zeros(65, np.int32), np.zeros(3, np.int64)
    count, interval, at = grid[0] * grid[1], grid[4], 0
    for first in range(0, count, interval):
        size, at = _unstuff(data, at, clean)
        last = min(first + interval, count)
        if at + 1 >= len(data) or data[at + 1] != (0xD9 if last == count else 0xD0 + first // interval % 8):
            return False
        at += 2
        clean[size : size + MARGIN] = levels[:] = 0
        if not _units(clean, size, first, last, tables, steps, grid, wanted, block, levels, luma, chroma):
            return False
    return True


@borrowing
def _unstuff(data: Array, at: int, clean: Array) -> tuple[int, int]:
    """Copy up to the next marker, less the zero that follows each 0xFF. Returns the size, and the marker's place."""
    size = 0
    while at < len(data):
        if at + 32 <= len(data):
            plain = _copy_plain(data, at, clean, size)
            at, size = at + plain, size + plain
            if plain == 32:
                continue
        if data[at] == 0xFF and (at + 1 == len(data) or data[at + 1]):
            break
        clean[size] = data[at]
        at, size = at + 1 + (data[at] == 0xFF), size + 1
    return size, at


@borrowing
def _units(
    clean: Array,
    size: int,
    first: int,
    last: int,
    tables: Array,
    steps: Array,
    grid: Any,
    wanted: Any,
    block: Array,
    levels: Array,
    luma: Array,
    chroma: Array,
) -> bool:
    """Decode the units (MCUs) from `first` up to `last`. False unless they use exactly the `size` bytes of `clean`."""
    _, columns, tall, wide, _ = grid
    eighth = len(luma) == tall * wanted[2]
    reader = _refilled(clean, (np.uint64(0), 0, 0))
    row, column = divmod(first, columns)
    for _ in range(first, last):
        y, x = row - wanted[0], column - wanted[1]
        inside = 0 <= y < wanted[2] and 0 <= x < wanted[3]
        for number in range(tall * wide + 2):
            component = max(0, number - tall * wide + 1)
            dc, ac = tables[min(component, 1), 0], tables[min(component, 1), 1]
            move, value, reader = _coefficient(clean, reader, dc)
            levels[component] += value
            if component:
                plane, top, left = chroma[component - 1], y, x
            else:
                plane, top, left = luma, y * tall + (number >> wide - 1), x * wide + (number & wide - 1)
            if inside and (not eighth or (component and tall == 2)):
                block[0] = levels[component]
                place, reader = _read_block(clean, reader, ac, move, block)
                if eighth:
                    _quarters(block, steps[component], plane, 2 * top, 2 * left)
                elif not _transform(block, steps[component], plane, 8 * top, 8 * left):
                    return False
            else:
                place, reader = _skip_block(clean, reader, ac, move)
                if inside:  # a block's first coefficient is its mean
                    mean, span = _sample(levels[component] * steps[component, 0], 3), wide if component else 1
                    plane[top, span * left] = plane[top, span * left + span - 1] = mean
            if move != 1 or 64 < place <= END or _bits_read(reader) > 8 * size:
                return False
        row, column = (row + 1, 0) if column + 1 == columns else (row, column + 1)
    return bool(_bits_read(reader) > 8 * size - 8)


@borrowing
def _quarters(block: Array, steps: Array, plane: Array, top: int, left: int) -> None:
    """Write the means of a block's four quarters, and clear it. Only the first and the odd coefficients move them."""
    upper_even = upper_odd = lower_even = lower_odd = 0
    for x in range(8):
        even, odd = (block[x] * steps[x]) << 15, 0
        for y in range(1, 8, 2):
            odd += HALVES[y] * block[8 * y + x] * steps[8 * y + x]
        upper, lower = even + odd + (1 << 12) >> 13, even - odd + (1 << 12) >> 13
        if x:
            upper_odd, lower_odd = upper_odd + HALVES[x] * upper, lower_odd + HALVES[x] * lower
        else:
            upper_even, lower_even = upper << 15, lower << 15
    plane[top, left], plane[top + 1, left] = _sample(upper_even + upper_odd, 20), _sample(lower_even + lower_odd, 20)
    plane[top, left + 1] = _sample(upper_even - upper_odd, 20)
    plane[top + 1, left + 1] = _sample(lower_even - lower_odd, 20)
    for at in range(64):
        block[at] = 0


@borrowing
def _sample(value: int, bits: int) -> int:
    return min(max((value + (1 << bits - 1) >> bits) + 128, 0), 255)


@borrowing
def _read_block(clean: Array, reader: Any, table: Array, place: int, block: Array) -> tuple[int, Any]:
    while place < 64:
        move, value, reader = _coefficient(clean, reader, table)
        place += move
        block[ZIGZAG[np.uint64(place - 1)]] = value
    return place, reader


@borrowing
def _skip_block(clean: Array, reader: Any, table: Array, place: Any) -> tuple[int, Any]:
    while place < 64:
        entry = np.int64(table[np.uint64(SEVERAL) + _peek(reader, PEEK)])
        move = entry >> 8
        if place + move % END < 64:  # otherwise some of the codes may be the next block's
            reader = _past(_refilled(clean, reader), entry)
        else:
            move, _, reader = _coefficient(clean, reader, table)
        place += move
    return place, reader


@borrowing
def _coefficient(clean: Array, reader: Any, table: Array) -> tuple[Any, Any, Any]:
    """The next code's move and value, and the reader after them."""
    entry = np.int64(table[_peek(reader, PEEK)])
    if not entry & 255:
        entry = np.int64(table[LONG + np.int64(_peek(reader, 16)) - (entry >> 16)])
    reader = _refilled(clean, reader)
    mask = entry >> 16
    bits = np.int64(_peek(reader, entry & 255)) & mask
    return entry >> 8 & 255, bits - (mask if 2 * bits < mask else 0), _past(reader, entry)


# A reader is a tuple: 64 buffered bits, the next one highest; how many are valid; and the index of the next byte to
# load. After a code and its value at least 25 valid bits remain, so the next look-up need not wait for the refill.


@borrowing
def _refilled(clean: Array, reader: Any) -> Any:
    bits, count, at = reader
    return bits | _big_endian(clean, at) >> np.uint64(count), count | 56, at + (63 - count >> 3)


@borrowing
def _peek(reader: Any, count: int) -> Any:
    return reader[0] >> np.uint64(64 - count)


@borrowing
def _past(reader: Any, entry: int) -> Any:
    return reader[0] << np.uint64(entry & 63), reader[1] - (entry & 255), reader[2]  # the CPU's shift does & 63 free


@borrowing
def _bits_read(reader: Any) -> Any:
    return 8 * reader[2] - reader[1]


@intrinsic  # type: ignore[untyped-decorator]
def _big_endian(typing: Any, data: Any, at: Any) -> Any:
    """`data[at : at + 8]` as one number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bswap(
            builder.load(pointer(context, builder, data, values[0], values[1], ir.IntType(64)), align=1)
        )

    return types.uint64(data, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy_plain(typing: Any, data: Any, at: Any, out: Any, place: Any) -> Any:
    """Copy 32 bytes, and count those before the first 0xFF."""
    kind = ir.VectorType(ir.IntType(8), 32)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chunk = builder.load(pointer(context, builder, data, values[0], values[1], kind), align=1)
        builder.store(chunk, pointer(context, builder, out, values[2], values[3], kind), align=1)
        found = builder.bitcast(builder.icmp_unsigned("==", chunk, kind([-1] * 32)), ir.IntType(32))
        return builder.zext(builder.cttz(found, cgutils.false_bit), ir.IntType(64))

    return types.int64(data, types.int64, out, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _transform(typing: Any, block: Any, steps: Any, plane: Any, top: Any, left: Any) -> Any:
    """Write the samples of `block * steps` into the plane, and clear the block.

    False if the values are so large that libjpeg's 16-bit arithmetic would overflow, which only damage causes.
    """
    row, samples = ir.VectorType(ir.IntType(32), 8), ir.VectorType(ir.IntType(8), 8)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        index, lines = values[3].type, []
        for y in range(8):
            source = pointer(context, builder, block, values[0], index(8 * y), row)
            step = pointer(context, builder, steps, values[1], index(8 * y), row)
            lines.append(Lanes(builder, builder.mul(builder.load(source, align=4), builder.load(step, align=4))))
            builder.store(row(None), source, align=4)
        halfway = inverse_dct(lines, 1 << 10, 11)
        spread = reduce(or_, [line + (1 << 14) for line in lines + halfway]) >> 15
        finished = inverse_dct(transposed(halfway), (1 << 17) + (128 << 18), 18)
        width = builder.extract_value(context.make_array(plane)(context, builder, values[2]).shape, 1)
        for y, line in enumerate(transposed([line.as_bytes() for line in finished])):
            at = builder.add(builder.mul(builder.add(values[3], index(y)), width), values[4])
            builder.store(line.value, pointer(context, builder, plane, values[2], at, samples), align=1)
        return builder.icmp_unsigned("==", builder.bitcast(spread.value, ir.IntType(256)), ir.IntType(256)(0))

    return types.boolean(block, steps, plane, types.int64, types.int64), generate


@kernel
def to_rgb(luma: Array, chroma: Array, corner: Any, window: Any, out: Array) -> None:
    """Fill the window (top, left, bottom, right) of the image `out`, from planes that begin at its pixel `corner`.

    `out` has a row's pixels in one axis. The planes must reach two pixels beyond the window, or to the image's edge.
    """
    doubled = np.empty((2, luma.shape[1]), np.uint8)
    _to_rgb(luma, chroma, corner, window, np.empty(chroma.shape[2] + 2, np.int16), doubled, out)


@borrowing
def _to_rgb(luma: Array, chroma: Array, corner: Any, window: Any, sums: Array, doubled: Array, out: Array) -> None:
    top, _, bottom, _ = window
    tall, wide = luma.shape[0] // chroma.shape[1], luma.shape[1] // chroma.shape[2]
    # The last blocks reach past the image's edge. Those samples must not take part in the interpolation.
    rows = min(chroma.shape[1], -((corner[0] - out.shape[0]) // tall))
    columns = min(chroma.shape[2], -((corner[1] - out.shape[1] // 3) // wide))
    biases = (8, 7) if tall == 2 else (4, 8)  # libjpeg rounds even and odd columns differently
    count = min(luma.shape[1], out.shape[1] // 3 - corner[1])
    for y in range(top - corner[0], bottom - corner[0]):
        near = y // tall
        cb, cr = chroma[0, near], chroma[1, near]
        if wide == 2:
            far = min(max(near + (tall - 1) * (y % 2 * 2 - 1), 0), rows - 1)
            _double(cb, chroma[0, far], biases, sums[: columns + 2], doubled[0])
            _double(cr, chroma[1, far], biases, sums[: columns + 2], doubled[1])
            cb, cr = doubled[0], doubled[1]
        _convert(luma[y], cb, cr, count, out[y + corner[0]][3 * corner[1] :])


@borrowing
def _double(near: Array, far: Array, biases: Any, sums: Array, out: Array) -> None:
    count = len(sums) - 2
    _between_rows(near, far, sums[1 : count + 1])
    sums[0], sums[count + 1] = sums[1], sums[count]
    _between_columns(sums, np.int16(biases[0]), np.int16(biases[1]), out)


@emitted
def _between_rows(near: Memory, far: Memory, out: Memory) -> None:
    for x, lanes in stretches(out.size, 32):
        out.store(x, near.load(x, lanes, INT16) * 3 + far.load(x, lanes, INT16))


@emitted
def _between_columns(sums: Memory, even: Lanes, odd: Lanes, out: Memory) -> None:
    for x, lanes in stretches(sums.size - 2, 32):
        left, own, right = (sums.load(x + side, lanes) for side in range(3))
        out.store(x * 2, zipped((own * 3 + left + even >> 4).to(INT8), (own * 3 + right + odd >> 4).to(INT8)))


@emitted
def _convert(luma: Memory, cb: Memory, cr: Memory, count: Lanes, out: Memory) -> None:
    """In libjpeg's 16-bit fixed point. Whole numbers are split off the factors, so that the rest fits 16 bits."""

    def fixed(factor: float) -> int:
        return round(factor * 2**16)

    def times(chroma: Lanes, factor: float) -> Lanes:
        return ((chroma * 2).to(INT32) * fixed(factor) >> 16).to(INT16) + 1 >> 1

    for x, lanes in stretches(count, 64):
        grey, blue, red = luma.load(x, lanes, INT16), cb.load(x, lanes, INT16) - 128, cr.load(x, lanes, INT16) - 128
        green = blue.to(INT32) * fixed(-0.34414) + red.to(INT32) * fixed(1 - 0.71414) + fixed(0.5) >> 16
        changes = red + times(red, 1.402 - 1), green.to(INT16) - red, blue * 2 + times(blue, 1.772 - 2)
        out.store(x * 3, zipped(*((grey + change).as_bytes() for change in changes)))
