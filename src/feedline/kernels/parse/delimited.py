"""Lines and delimited text: where records end, where their cells lie, and the cells' text."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from feedline.kernels.intrinsics import LANES, RECORDS_AHEAD, WIDE, distance, matches, prefetch
from feedline.kernels.jit import kernel
from feedline.kernels.parse.kinds import ESCAPED, PLAIN, QUOTED

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

_TAB, _LF, _CR, _SPACE = 9, 10, 13, 32


@kernel
def scan_lines(
    data: Bytes, final: bool, delimiter: int, quote: int, padded: bool, keep_blank: bool, found: Ints
) -> tuple[int, int, int]:
    """Find whole records, until `data` ends or `found` is full. A record ends at LF, CRLF or CR outside quotes.

    A quote opens only at the start of a cell (after its spaces, if `padded`). A blank record has only white space and
    delimiters. `found[:, i]` gets a record's start, its end and the number of lines before it.

    Returns the number of records, and the bytes and lines that they used up.
    """
    size = len(data)
    stop = quote if quote >= 0 else _LF
    count = start = at = line = inner = 0
    inside = False
    while start < size and count < found.shape[1]:
        while at + WIDE <= size:
            special = matches(data, at, _LF, _CR, stop)
            if special:
                at += int(np.int64(trailing_zeros(special)))
                break
            at += WIDE
        if at + 1 >= size and not final and (at >= size or data[at] != _LF):
            break  # what a last CR or quote means depends on the byte after it
        if at >= size and inside:
            break
        byte = np.int64(data[at]) if at < size else _LF
        following = np.int64(data[at + 1]) if at + 1 < size else -2
        end = at
        at += 1
        if byte == quote:
            if not inside:
                while padded and end > start and data[end - 1] == _SPACE:
                    end -= 1
                inside = end == start or data[end - 1] == delimiter
            elif following == quote:
                at += 1
            else:
                inside = False
        elif byte == _LF or byte == _CR:  # noqa: SIM109
            if byte == _CR and following == _LF:
                at += 1
            inner += 1
            if not inside:
                first = start
                while first < end and (data[first] == _SPACE or data[first] == _TAB or data[first] == delimiter):
                    first += 1
                if keep_blank or first < end:
                    found[0, count] = start
                    found[1, count] = end
                    found[2, count] = line
                    count += 1
                start = at if at < size else size
                line += inner
                inner = 0
    return count, start, line


@kernel
def split_cells(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    delimiter: int,
    quote: int,
    padded: bool,
    cell_starts: Ints,
    cell_ends: Ints,
    styles: Bytes,
    counts: Ints,
) -> None:
    """Find the cells of each record, without their quotes. The outputs have a row for each; extra cells are empty.

    `counts` gets each record's number of cells, or -n if its n-th cell goes on after its closing quote or has none.
    """
    size = len(data)
    width = cell_starts.shape[1]
    for row in range(len(starts)):
        if row + RECORDS_AHEAD < len(starts):
            prefetch(data, starts[row + RECORDS_AHEAD])
        at = starts[row] if starts[row] > 0 else 0
        end = ends[row] if ends[row] < size else size
        cell = 0
        broken = False
        while at <= end and not broken:
            while padded and at < end and data[at] == _SPACE:
                at += 1
            style = PLAIN
            stop = delimiter
            if at < end and data[np.uint64(at)] == quote:
                style = QUOTED
                stop = quote
                at += 1
            first = at
            while at < end:
                if at + LANES <= size:
                    step = distance(data, at, stop, stop, stop)
                    at += step
                    if step == LANES:
                        continue
                elif data[at] != stop:
                    at += 1
                    continue
                if style == PLAIN or at + 1 >= end or data[at + 1] != quote:
                    break
                style = ESCAPED
                at += 2
            last = at = at if at < end else end
            if style != PLAIN:
                at += 1
                while at < end and data[at] == _SPACE and delimiter != _SPACE:
                    at += 1
                broken = at > end or (at < end and data[at] != delimiter)
            if cell < width:
                cell_starts[row, cell] = first
                cell_ends[row, cell] = last
                styles[row, cell] = style
            cell += 1
            at += 1
        counts[row] = -cell if broken else cell
        for spare in range(cell, width):
            cell_starts[row, spare] = cell_ends[row, spare] = styles[row, spare] = 0


@kernel
def copy_text(data: Bytes, starts: Ints, ends: Ints, styles: Bytes, quote: int, out: Bytes, offsets: Ints) -> None:
    """Copy the spans end to end into `out`, halving the doubled quotes of ESCAPED ones. One out of bounds is empty."""
    used = offsets[0] = 0
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        if 0 <= at <= end <= len(data) and used + end - at <= len(out):
            if styles[row] == ESCAPED:
                while at < end:
                    byte = out[np.uint64(used)] = data[np.uint64(at)]
                    used += 1
                    at += 1
                    if byte == quote:
                        at += 1
            else:
                for step in range(end - at):
                    out[np.uint64(used + step)] = data[np.uint64(at + step)]
                used += end - at
        offsets[row + 1] = used
