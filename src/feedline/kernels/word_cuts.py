"""Cutting UTF-8 where a byte-level tokenizer begins a word, and joining the ids of those words."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import borrowing, kernel

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Ids = NDArray[np.uint32]

_SPACE, _OWN_SPACE = 32, 0xFF  # UTF-8 never has the second
FEW_IDS = 4  # nearly every word has no more


@borrowing
def cut_words(data: Bytes, offsets: Ints, text: Bytes, starts: Ints, firsts: Ints) -> int:
    """Cut before each space that follows a visible character.

    The words go into `text` as `intern` takes them: each before a space, and with 0xFF for its own spaces.
    `starts` gets where each word begins in `text`, and then where the last one's space ends. `firsts` gets the number
    of each row's first word, and then the count of words, which is also returned. With `most` for the count of rows and
    spaces together, `starts` needs room for `most + 1`, and `text` for that many more bytes than `data` has.
    """
    one = np.uint64(1)
    used = found = np.uint64(0)
    for row in range(len(offsets) - 1):
        firsts[row] = found
        if offsets[row] == offsets[row + 1]:
            continue
        starts[found] = used
        found += one
        last = second = third = np.uint8(0)
        # No branch, since the CPU would mispredict every word's end: a cut is written at each byte, and kept if real.
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            byte = data[at]
            # Beyond ASCII, white space has two bytes that begin with C2, or three that begin with E1 to E3.
            wide = (last >= 0x80) & ((second == 0xC2) | (np.uint8(third - 0xE1) < 3))
            cut = np.uint64((byte == _SPACE) & (last > _SPACE) & ~wide)
            text[used], starts[found] = _SPACE, used + one
            used, found = used + cut, found + cut
            text[used] = _OWN_SPACE if byte == _SPACE else byte
            used += one
            last, second, third = byte, last, second
        text[used] = _SPACE
        used += one
    starts[found], firsts[len(offsets) - 1] = used, found
    return int(found)


@kernel
def join_ids(ids: Ids, offsets: Ints, codes: NDArray[np.int32], firsts: Ints, edges: Ints) -> Ids:
    """The ids of each word in `codes`, end to end. `edges` gets where those of the words `firsts` begin.

    Code `c` has `ids[offsets[c] : offsets[c + 1]]`, and `FEW_IDS` more of any value must follow the last.
    """
    one, few, total = np.uint64(1), np.uint64(FEW_IDS), 0
    for code in codes:
        total += offsets[np.uint64(code) + one] - offsets[np.uint64(code)]
    out, used = np.empty(total + FEW_IDS, np.uint32), np.uint64(0)
    edges[0] = 0
    for row in range(len(firsts) - 1):
        for code in codes[firsts[row] : firsts[row + 1]]:
            start = np.uint64(offsets[np.uint64(code)])
            count = np.uint64(offsets[np.uint64(code) + one]) - start
            for at in range(few):  # too many, if need be: a loop of the true length would be mispredicted
                out[used + at] = ids[start + at]
            for at in range(few, count):
                out[used + at] = ids[start + at]
            used += count
        edges[row + 1] = used
    return out
