"""Walking through JSON objects of any size, from one key to the next. Nothing is checked but the nesting."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel
from feedline.kernels.parse.kinds import CLOSED, MEMBER, NO_OBJECT, USED_UP

Bytes = NDArray[np.uint8]

_LF, _SPACE = 10, 32
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b'"\\,:{}[]'


@kernel
def next_member(data: Bytes, at: int, state: NDArray[np.int64], key: Bytes) -> tuple[int, int, int, int, int]:
    """Go on from `at` to the first byte of an outermost object's next value (MEMBER), or past its end (CLOSED).

    It also stops at anything else than an object (NO_OBJECT), and at the end of `data` (USED_UP). `state` carries the
    walk from call to call, and begins as the depth and zeros. `key` gets as much of the value's key as fits.

    Returns why it stopped, and where; the key's length; and how many lines, and commas within a value, it passed.
    """
    depth, inside, escaped, due, length = state[0], state[1], state[2], state[3], state[4]
    event, lines, commas = USED_UP, 0, 0
    while at < len(data) and event == USED_UP:
        byte = data[np.uint64(at)]
        if inside:
            inside = escaped or byte != _QUOTE
            escaped = not escaped and byte == _BACKSLASH
            if inside and depth == 1 and length < len(key):
                key[length] = byte
                length += 1
        elif byte <= _SPACE:
            lines += byte == _LF
        elif due or (depth == 0 and byte != _OPEN_OBJECT):
            event, due = MEMBER if due else NO_OBJECT, 0
            break
        elif byte == _QUOTE:
            inside, length = 1, 0
        elif byte == _OPEN_OBJECT or byte == _OPEN_LIST:  # noqa: SIM109
            depth += 1
        elif byte == _CLOSE_OBJECT or byte == _CLOSE_LIST:  # noqa: SIM109
            depth -= 1
            event = USED_UP if depth else CLOSED
        else:
            due = byte == _COLON and depth == 1
            commas += byte == _COMMA and depth == 2
        at += 1
    state[0], state[1], state[2], state[3], state[4] = depth, inside, escaped, due, length
    return event, at, length, lines, commas
