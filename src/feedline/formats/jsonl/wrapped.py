"""Records that lie in a list under a key of an object, which may be of any size."""

import json
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from feedline.columns.memory import Array
from feedline.errors import DataError, quoted
from feedline.formats.records.parser import Gap
from feedline.kernels.parse.kinds import CLOSED, MEMBER, NO_OBJECT, USED_UP

_KEY_BYTES = 1024
_KEYS_SHOWN = 20


class Walk:
    """Goes through objects whose bytes come in parts, and counts `lines`, and `commas` between values' items."""

    def __init__(self, depth: int = 0, key_bytes: int = _KEY_BYTES) -> None:
        self._state, self._key = np.array([depth, 0, 0, 0, 0], np.int64), np.empty(key_bytes, np.uint8)
        self._length = self.lines = self.commas = 0

    @property
    def depth(self) -> int:
        return int(self._state[0])

    @property
    def key(self) -> str:
        """That of the value at which it has stopped."""
        raw = self._key[: self._length].tobytes()
        with suppress(ValueError):
            return str(json.loads(b'"%b"' % raw))
        return raw.decode(errors="replace")

    def stops(self, data: Array) -> Iterator[tuple[int, int]]:
        """Why and where `next_member` stops in `data`."""
        from feedline.kernels.parse.json_members import next_member

        event, at = MEMBER, 0
        while event in (MEMBER, CLOSED):
            event, at, self._length, lines, commas = next_member(data, at, self._state, self._key)
            self.lines, self.commas = self.lines + lines, self.commas + commas
            if event != USED_UP:
                yield event, at


class ToField(Gap):
    """All before the next list under `field`: from a file's start, or with `after_list` from the last one's "]"."""

    def __init__(self, field: str, after_list: bool) -> None:
        self._field, self._found = field, after_list  # whether the present object has had the list
        self._walk = Walk(2 if after_list else 0, _KEY_BYTES + 12 * len(field))
        self._lists: list[str] = []

    def pass_over(self, data: Array, final: bool) -> tuple[int | None, int]:
        walk = self._walk
        walk.lines = 0
        for event, at in walk.stops(data):
            if event == NO_OBJECT:
                found = quoted(data[at : at + 200].tobytes().decode(errors="replace"))
                advice = "" if self._found else " If the file is itself the list of records, leave out field=."
                raise DataError(f"expected an object with the key {quoted(self._field)}, found {found}.{advice}")
            if event == CLOSED:
                if not self._found:
                    raise self._absent()
                self._found, self._lists = False, []
            elif data[at] == ord("["):
                if walk.key == self._field:
                    return at + 1, walk.lines
                self._lists = [*self._lists, walk.key][:_KEYS_SHOWN]
        if final and walk.depth:
            raise DataError("the object around the records is never closed. The file may have been cut short.")
        return None, walk.lines

    def _absent(self) -> DataError:
        advice = f"Choose with field= among {quoted(self._lists, 300)}" if self._lists else "Leave out field="
        return DataError(f"an object has no list under the key {quoted(self._field)}. {advice}.")
