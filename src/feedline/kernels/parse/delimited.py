"""Lines and delimited text: where records end, where their cells lie, and the cells' text.

A delimiter is its first byte, and `more`, an array of its other bytes. Where `more`, `escape` or `width` is None,
numba compiles a kernel without the code for it.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from feedline.kernels.intrinsics import LANES, RECORDS_AHEAD, WIDE, distance, matches, prefetch
from feedline.kernels.jit import borrowing, kernel
from feedline.kernels.parse.kinds import ANY_END, CR_END, CRLF_END, ESCAPED, LF_END, NO_BYTE, PLAIN, QUOTED

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

_TAB, _LF, _CR, _SPACE = 9, 10, 13, 32


_ENDS_ROW, _UNKNOWN = 0, -1
_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])


@borrowing
def _delimiter_at(data: Bytes, at: int, end: int, delimiter: int, more: Bytes | None) -> int:
    """The delimiter's length if it begins at `at`, which is before `end`. Otherwise 0."""
    if data[at] != delimiter:
        return 0
    if more is not None:
        for step in range(len(more)):
            if at + 1 + step >= end or data[at + 1 + step] != more[step]:
                return 0
        return 1 + len(more)
    return 1


@borrowing
def _cell_begins(data: Bytes, start: int, known: int, end: int, delimiter: int, more: Bytes | None, pad: bool) -> bool:
    """Whether a cell begins at `end`, in the record from `start`. No quote lies between `known` and `end`."""
    if more is not None:  # forwards, since the last two colons of ":::" are not the delimiter "::"
        begins = known == start
        while known < end:
            length = _delimiter_at(data, known, end, delimiter, more)
            begins = length > 0 or (begins and pad and data[known] == _SPACE)
            known += length if length else 1
        return begins
    while pad and delimiter != _SPACE and end > start and data[end - 1] == _SPACE:
        end -= 1
    return bool(end == start or data[end - 1] == delimiter)


@kernel
def _lone_cr(
    data: Bytes, final: bool, start: int, cr: int, delimiter: int, more: Bytes | None, quote: int, width: int
) -> int:
    """A CR is text if it has text on both sides, in a line that ends in LF and has `width` cells with it.

    Returns where that line's text ends, or else _ENDS_ROW, or _UNKNOWN if that takes more data.
    """
    cells, at, inside, before, last = 1, start, False, False, 0
    while at < len(data) and cells <= width:
        byte = data[at]
        if at > cr and byte == _LF:
            return last if cells == width and before and last > cr and not inside else _ENDS_ROW
        if at > cr and byte == _CR and (cells == 1 or inside):
            return _ENDS_ROW  # or a long file of such lines would be searched to its end from each
        if byte > _SPACE or byte == delimiter:
            before, last = before or at < cr, at
        inside = inside != (byte == quote)
        length = 0 if inside else _delimiter_at(data, at, len(data), delimiter, more)
        cells += length > 0
        at += length if length else 1
    return _ENDS_ROW if final or cells > width else _UNKNOWN


@borrowing
def scan_lines(
    data: Bytes,
    final: bool,
    delimiter: int,
    quote: int,
    padded: bool,
    keep_blank: bool,
    found: Ints,
    more: Bytes | None = None,
    escape: int | None = None,
    newline: int = ANY_END,
    width: int | None = 0,
) -> tuple[int, int, int]:
    """Find whole records, until `data` ends or `found` is full. A record ends at a `newline` outside quotes.

    A quote opens only at the start of a cell (after its spaces, if `padded`). A blank record has only white space and
    delimiters. `escape` takes the meaning from the next byte: within quotes, or everywhere if there is no `quote`. For
    rows of `width` cells, see `_lone_cr`; None is for plain lines, which have no quotes. `found[:, i]` gets a record's
    start, its end and the lines before it.

    Returns the number of records, and the bytes and lines that they used up.
    """
    size = len(data)
    stop = quote if quote >= 0 else _LF
    count = start = at = line = inner = known = text_end = 0
    inside = False
    while start < size and count < found.shape[1]:
        while at + WIDE <= size:
            special = matches(data, at, _LF, _CR, stop)
            if escape is not None:
                special |= matches(data, at, escape, escape, escape)
            if special:
                at += np.int64(trailing_zeros(special))  # type: ignore[assignment]
                break
            at += WIDE
        if at + 1 >= size and not final and (at >= size or data[at] != _LF):
            break  # what a last CR, quote or escape means depends on the byte after it
        if at >= size and inside:
            break
        byte = np.int64(data[at]) if at < size else _LF
        following = np.int64(data[at + 1]) if at + 1 < size else -2
        end = at
        at += 1
        if escape is not None and byte == escape:
            if (inside or quote < 0) and following >= 0:
                at += 1
                inner += following == _LF
        elif width is not None and byte == quote:
            if not inside:
                inside = _cell_begins(data, start, known, end, delimiter, more, padded)
            elif following == quote:
                at += 1
            else:
                inside = False
            known = at
        elif byte == _LF or byte == _CR:  # noqa: SIM109
            ending = LF_END if byte == _LF else CRLF_END if following == _LF and newline != CR_END else CR_END
            if newline != ANY_END and newline != ending and end < size:
                continue
            if ending == CRLF_END:
                at += 1
            elif width is not None and ending == CR_END and width > 1 and not inside:
                if text_end < end:
                    text_end = _lone_cr(data, final, start, end, delimiter, more, quote, width)
                if text_end == _UNKNOWN:
                    break
                if text_end > end:
                    continue
            inner += 1
            if not inside:
                first = start
                while first < end:
                    length = _delimiter_at(data, first, end, delimiter, more)
                    if not length and data[first] != _SPACE and data[first] != _TAB:
                        break
                    first += length if length else 1
                if keep_blank or first < end:
                    found[0, count] = start
                    found[1, count] = end
                    found[2, count] = line
                    count += 1
                known = start = at if at < size else size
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
    more: Bytes | None = None,
    escape: int | None = None,
) -> None:
    """Find the cells of each record, without their quotes. The outputs have a row for each; extra cells are empty.

    `counts` gets each record's number of cells, or -n if its n-th cell goes on after its closing quote or has none.
    """
    size = len(data)
    width = cell_starts.shape[1]
    length = 1 if more is None else 1 + len(more)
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
            if padded and delimiter == _SPACE and at == end and cell:
                break  # where runs of spaces part the cells, those at the end begin none
            style = PLAIN
            stop = delimiter
            wrapped = at < end and data[np.uint64(at)] == quote
            if wrapped:
                style = QUOTED
                stop = quote
                at += 1
            first = at
            other = stop if escape is None else escape
            while at < end:
                if at + LANES <= size:
                    step = distance(data, at, stop, stop, other)
                    at += step
                    if step == LANES:
                        continue
                elif data[at] != stop and data[at] != other:
                    at += 1
                    continue
                if escape is not None and at < end and data[at] == escape:
                    # Outside quotes, Spark leaves a backslash as it is, but never writes one before a quote.
                    if at + 1 < end and (wrapped or quote < 0 or data[at + 1] == quote):
                        style = ESCAPED
                        at += 1
                    at += 1
                    continue
                if more is not None and not wrapped and at < end and not _delimiter_at(data, at, end, delimiter, more):
                    at += 1
                    continue
                if not wrapped or at + 1 >= end or data[at + 1] != quote:
                    break
                style = ESCAPED
                at += 2
            last = at = at if at < end else end
            if wrapped:
                at += 1
                while at < end and data[at] == _SPACE and delimiter != _SPACE:
                    at += 1
                broken = at > end or (at < end and not _delimiter_at(data, at, end, delimiter, more))
            if cell < width:
                cell_starts[row, cell] = first
                cell_ends[row, cell] = last
                styles[row, cell] = style
            cell += 1
            at += length
        counts[row] = -cell if broken else cell
        for spare in range(cell, width):
            cell_starts[row, spare] = cell_ends[row, spare] = styles[row, spare] = 0


@kernel
def copy_text(
    data: Bytes, starts: Ints, ends: Ints, styles: Bytes, quote: int, out: Bytes, offsets: Ints, escape: int = NO_BYTE
) -> None:
    """Copy the spans end to end into `out`. One out of bounds is empty.

    ESCAPED ones lose one of two quotes, and an `escape` before a quote or an escape. With no `quote`, they lose it
    before anything but a letter or a digit.
    """
    used = offsets[0] = 0
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        if 0 <= at <= end <= len(data) and used + end - at <= len(out):
            if styles[row] == ESCAPED:
                while at < end:
                    byte = data[np.uint64(at)]
                    at += 1
                    if (byte == quote or byte == escape) and at < end:  # noqa: SIM109
                        after = data[np.uint64(at)]
                        if after == byte or after == quote or (quote < 0 and not _ALPHANUMERIC[after]):  # noqa: SIM109
                            byte = after
                            at += 1
                    out[np.uint64(used)] = byte
                    used += 1
            else:
                for step in range(end - at):
                    out[np.uint64(used + step)] = data[np.uint64(at + step)]
                used += end - at
        offsets[row + 1] = used
