"""Packing documents into sequences. Which documents share a sequence is a promise to users, and never changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Array = NDArray[Any]


@kernel
def best_fit(lengths: Array, longest: int, capacity: int, firsts: Array, bins: Array, sizes: Array) -> int:
    """Give each document, longest first, to the fullest bin that has room for it, and count the bins.

    `bins` gets the documents' bins in that order, in which those of length `n` begin at `firsts[n]`, and `sizes` the
    number of documents in each bin. Empty documents get no bin.

    No search is needed: the bins with room for the current length form a stack, the fullest on top. The others wait in
    one list for each amount of room. When the length falls to that amount, they go on top, being the fullest that fit.
    """
    firsts[:] = 0
    for length in lengths:
        firsts[length] += 1
    waiting = np.full(longest + 1, -1, np.int64)
    below, room = np.empty(len(lengths), np.int64), np.empty(len(lengths), np.int64)
    top, count, done = -1, 0, 0
    for length in range(longest, 0, -1):
        while waiting[length] >= 0:
            one = waiting[length]
            waiting[length], below[one], top = below[one], top, one
        end = done + firsts[length]
        firsts[length] = done
        while done < end:
            if top < 0:
                top, below[count], room[count], sizes[count] = count, -1, capacity, 0
                count += 1
            one = top
            bins[done] = one
            done += 1
            sizes[one] += 1
            room[one] -= length
            if room[one] < length:
                top, below[one], waiting[room[one]] = below[one], waiting[room[one]], one
    return count


@kernel
def list_members(lengths: Array, firsts: Array, bins: Array, sizes: Array, members: Array, offsets: Array) -> None:
    """List the documents of each bin, with the bins ordered by their first document. Overwrites `best_fit`'s arrays."""
    count = 0
    offsets[0] = 0
    for document in range(len(lengths)):
        length = lengths[document]
        if length:
            one = bins[firsts[length]]
            firsts[length] += 1
            # From a bin's first document on, its entry in `sizes` is ~(the index in `members` of its next one).
            if sizes[one] > 0:
                offsets[count + 1] = offsets[count] + sizes[one]
                sizes[one] = ~offsets[count]
                count += 1
            members[~sizes[one]] = document
            sizes[one] -= 1


@kernel
def number_tokens(lengths: Array, counts: Array, positions: Array, segments: Array) -> None:
    """Number the tokens of each piece from 0, and the pieces of each sequence from 1. `counts` is pieces a sequence."""
    piece = at = 0
    for count in counts:
        for segment in range(1, count + 1):
            places, numbers = positions[at : at + lengths[piece]], segments[at : at + lengths[piece]]
            for i in range(len(places)):
                places[i] = i
                numbers[i] = segment
            at += len(places)
            piece += 1
