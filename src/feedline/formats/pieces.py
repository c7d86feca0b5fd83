"""Files as pieces that can be read alone."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from feedline.data.identity import digest, label
from feedline.data.streams.chunks import Chunk
from feedline.formats.format import FileReader, Format, report
from feedline.storage.file import File


class FilePieces:
    def __init__(self, format: Format, files: Sequence[File], counted: bool) -> None:
        self._opener = opener = format._opener(files)
        report(opener.warnings)
        self.stride, self.row_bytes = opener.stride, opener.row_bytes
        self.sizes = np.array([file.size for file in files], np.int64)
        self.counts = np.array([self._count(number) for number in range(len(files))], np.int64) if counted else None
        self.digest = digest(label(format), self.sizes)

    def open(self, piece: int, state: Any | None) -> FileReader:
        return self._opener.open(piece, state)

    def join(self, parts: Sequence[tuple[int, Any]]) -> Chunk:
        return self._opener.join(parts, 0)

    def _count(self, number: int) -> int:
        with closing(self._opener.open(number, None)) as reader:
            return sum(map(len, iter(lambda: reader.read(self.stride), None)))
