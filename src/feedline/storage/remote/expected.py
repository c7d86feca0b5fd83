"""Ranges of a remote file that are known to be needed: fetched early, together, and with nothing beyond them."""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from feedline.executors.ahead import result_of
from feedline.executors.threads import Job, Pool

MOST_BYTES = 1 << 22  # in one request
_LEAST_BYTES = 1 << 18  # a range is split into parts of at least this size
_GAP_BYTES = 1 << 10  # ranges this close share a request, as do those whose gaps are a thirty-second of it
_THREADS = 8
_START = attrgetter("start")


@dataclass(eq=False)
class _Part:
    """What one request fetches. It is let go once its `unread` bytes have been read."""

    start: int
    end: int
    unread: int
    following: "_Part | None" = None
    data: Job[bytes] | None = None


class Expected:
    """Each range is read in order, though several may be read in turns. At most two parts of each are held."""

    def __init__(self, fetch: Callable[[int, int], bytes]) -> None:
        self._fetch = fetch
        self._pool = Pool(_THREADS)
        self._parts: list[_Part] = []

    def add(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Request the beginning of each range now."""
        ranges = sorted((start, end) for start, end in ranges if start < end)
        size = MOST_BYTES
        if sum(end - start for start, end in ranges) > MOST_BYTES:
            size = max(_LEAST_BYTES, size // max(1, sum(end - start > _LEAST_BYTES for start, end in ranges)))
        firsts: list[_Part] = []
        for start, end in ranges:
            part = _part(start, end, size)
            if firsts and _joins(before := firsts[-1], part):
                before.end, before.unread, before.following = part.end, before.unread + part.unread, part.following
            else:
                firsts.append(part)
        for part in firsts:
            self._request(part)

    def take(self, position: int, most: int) -> memoryview | None:
        """Some of the bytes from `position` on, or None if they were not expected."""
        place = bisect_right(self._parts, position, key=_START) - 1
        if place < 0 or position >= (part := self._parts[place]).end:
            return None
        assert part.data is not None
        data = memoryview(result_of(part.data))[position - part.start :][:most]
        part.unread -= len(data)
        if part.unread <= 0:
            del self._parts[place]
        if following := part.following:
            part.following = None
            self._request(following)
        return data

    def close(self) -> None:
        self._pool.close()
        self._parts.clear()

    def _request(self, part: _Part) -> None:
        part.data = self._pool.submit(partial(self._fetch, part.start, part.end))
        insort(self._parts, part, key=_START)


def _part(start: int, end: int, size: int) -> _Part:
    """The first part of a range, which leads to the others."""
    part = None
    for first in reversed(range(start, end, size)):
        part = _Part(first, min(first + size, end), min(size, end - first), part)
    assert part is not None
    return part


def _joins(before: _Part, part: _Part) -> bool:
    gap, size = part.start - before.end, part.end - before.start
    close = gap <= _GAP_BYTES or size - before.unread - part.unread <= size // 32
    return before.following is None and size <= MOST_BYTES and gap >= 0 and close
