"""Telling a damaged JPEG from an odd but intact one. Only files that libjpeg complains of come here.

libjpeg reports only its first complaint, which may hide a worse one. And it has the same words for bytes that a camera
left after the picture as for the picture's own last bytes, which damage has pushed out. So the codes are followed.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np
import simplejpeg

from feedline.columns.memory import Array
from feedline.errors import DataError
from feedline.formats.images.header import ADVICE
from feedline.formats.images.metadata import END, SCAN, Bytes, segments
from feedline.image.jpeg import BASELINE, HUFFMAN, RESTARTS, definitions

EXTENDED, PROGRESSIVE = 0xC1, 0xC2
MOST_SCANS = 500  # libjpeg-turbo's own limit: each costs a pass over the image, however few bytes it has
_WORD, _MOST_REPEATS = 4, 4  # the shortest repeat that is looked for, in bytes, and how many are tried
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


class _Damaged(Exception):
    pass


def checked(data: Bytes, complaint: str) -> Bytes:
    """The file up to its picture's end, if all its pixels are there. `complaint` is libjpeg's."""
    try:
        return _followed(bytes(data))
    except _Damaged:
        pass
    except (LookupError, ValueError, struct.error):  # a rare coding, such as the arithmetic one, or faulty tables
        if not re.search(r"premature end|corrupt jpeg data: (?!\d+ extraneous .* 0x(?!d[0-7]))", complaint.lower()):
            return data
    raise DataError(f"the JPEG is damaged or cut short{complaint and f' ({complaint})'}. {ADVICE}")


def _followed(data: bytes) -> bytes:
    codes, interval, frame = dict(_standard_codes()), 0, None
    for marker, start, end in segments(data):
        content = data[start:end]
        if marker in (BASELINE, EXTENDED, PROGRESSIVE):
            frame = frame or _Frame(content, marker == PROGRESSIVE)
        elif marker == HUFFMAN:
            codes |= definitions([(marker, content)], HUFFMAN)
        elif marker == RESTARTS:
            interval = int.from_bytes(content, "big")
        elif marker == SCAN:
            if frame is None:
                raise LookupError
            stop = found.start() if (found := _AFTER_SCAN.search(data, end)) else len(data)
            frame.follow(content, data[end:stop], codes, interval)
            if frame.is_complete:
                return data[:stop] + bytes([0xFF, END])
        elif marker == END and frame and frame.progressive and frame.scans:  # it may leave out the finest detail
            return data[:end]
    raise _Damaged


class _Frame:
    """A picture's components, and what the scans so far have given of them."""

    def __init__(self, content: bytes, progressive: bool) -> None:
        self.progressive, self.scans = progressive, 0
        _, self._height, self._width, count = struct.unpack_from(">BHHB", content)
        self._sampling = {content[at]: divmod(content[at + 1], 16) for at in range(6, 6 + 3 * count, 3)}
        if len(self._sampling) != count or not all(0 < n <= 4 for pair in self._sampling.values() for n in pair):
            raise ValueError
        self._widest, self._tallest = map(max, zip(*self._sampling.values(), strict=True))
        self._known = {
            name: np.zeros(self._units(*pair) * progressive, np.int64) for name, pair in self._sampling.items()
        }
        self._coarse = {name: np.full(64, 16) for name in self._sampling}  # how many bits each coefficient lacks

    @property
    def is_complete(self) -> bool:
        return not any(lacking.any() for lacking in self._coarse.values())

    def follow(self, header: bytes, data: bytes, codes: dict[int, Array], interval: int) -> None:
        from feedline.kernels.image.jpeg_scans import BROKEN, follow

        self.scans += 1
        chosen = {header[at]: header[at + 1] for at in range(1, 1 + 2 * header[0], 2)}
        first, last, bits = header[-3:] if self.progressive else (0, 63, 0)  # some cameras write zeros for these
        if not chosen or not first <= last < 64 or (first and len(chosen) > 1):
            raise ValueError
        refining, alone = bits > 15, min(chosen) if len(chosen) == 1 else None
        tables, blocks = np.zeros((2 * len(chosen), 1 << 16), np.uint16), []
        for place, (name, pair) in enumerate(chosen.items()):
            if self.scans > MOST_SCANS or (self._coarse[name][first : last + 1] != (bits >> 4 or 16)).any():
                raise _Damaged  # a scan before this one is lost
            self._coarse[name][first : last + 1] = bits & 15
            if not first and not refining:
                tables[2 * place] = _table(codes[pair >> 4].tobytes())
            if last:
                tables[2 * place + 1] = _table(codes[16 + pair % 16].tobytes())
            blocks += [(2 * place, 2 * place + 1)] * (1 if alone is not None else int(np.prod(self._sampling[name])))
        units = self._units(1, 1) if alone is None else self._units(*self._sampling[alone])
        coding = tables, np.array(blocks, np.int64), first, last, refining
        parts = _RESTART.split(data)
        for number, done in enumerate(range(0, units, interval or units)):
            if 2 * number >= len(parts) or (number and parts[2 * number - 1][0] % 8 != (number - 1) % 8):
                raise _Damaged
            plain = np.frombuffer(parts[2 * number].rstrip(b"\xff").replace(b"\xff\0", b"\xff"), np.uint8)
            known = self._known[min(chosen)][done:]
            count = min(interval or units, units - done)
            before = known[:count].copy()
            end = follow(plain, 0, count, *coding, known)
            if end == BROKEN:
                raise _Damaged
            if plain[(end + 7) // 8 :].any():
                # After damage the codes fall into step again, so the rest is whole units that end just where it does.
                goes_on = not first and not refining and follow(plain, end, -1, *coding, known) != BROKEN
                if goes_on or not _is_padded(plain, end):
                    raise _Damaged
                # The codes of a progressive scan do not, and a short interval may end before they do.
                for mended in _without_a_repeat(plain) if self.progressive or interval else ():
                    end = follow(mended, 0, count, *coding, before.copy())
                    harmless = np.array_equal(mended, plain[: len(mended)])  # the copy comes after all the codes
                    if (end + 7) // 8 == len(mended) and _is_padded(mended, end) and not harmless:
                        raise _Damaged

    def _units(self, across: int, down: int) -> int:
        """How many blocks a component with this sampling has."""
        return int(-(-self._width * across // (8 * self._widest)) * -(-self._height * down // (8 * self._tallest)))


def _is_padded(data: Array, end: int) -> bool:
    """Whether ones fill the byte in which the codes end at this bit, as an encoder leaves it."""
    padding = (1 << -end % 8) - 1
    return not padding or bool(data[end // 8] & padding == padding)


def _without_a_repeat(data: Array) -> Iterator[Array]:
    """The data without one of its longest runs of bytes that come twice in a row, as a faulty transfer leaves them."""
    if len(data) < 2 * _WORD:
        return
    words = np.ndarray(len(data) - _WORD + 1, np.uint32, data, strides=(1,))
    order = np.argsort(words, kind="stable")
    gaps, counts = np.unique(np.diff(order)[np.diff(words[order]) == 0], return_counts=True)
    for gap in gaps[(gaps >= _WORD) & (2 * counts > gaps - _WORD)][::-1][:_MOST_REPEATS].tolist():
        if (start := (data[gap:] == data[:-gap]).tobytes().find(b"\1" * gap)) >= 0:
            yield np.delete(data, slice(start, start + gap))


@lru_cache(16)
def _table(definition: bytes) -> Array:
    """From the counts of the codes of each length, and their symbols. Entries for bits that are no code are 0."""
    counts, symbols = np.split(np.frombuffer(definition, np.uint8), [16])
    lengths = np.repeat(np.arange(1, 17), counts)
    table = np.zeros(1 << 16, np.uint16)
    entries = np.repeat(lengths << 8 | symbols, 1 << 16 - lengths)
    table[: len(entries)] = entries
    return table


@cache
def _standard_codes() -> dict[int, Array]:
    """The tables that the frames of a video leave out. libjpeg writes them into any file."""
    data = simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    return definitions([(marker, data[start:end]) for marker, start, end in segments(data)], HUFFMAN)
