"""A remote file, read where it lies or from its copy in the cache folder."""

import io
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.storage.file import File
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import Facts, driver
from feedline.storage.remote.reader import FIRST_BYTES, Reader
from feedline.storage.remote.retries import retried
from feedline.storage.remote.transfer import Transfer


@dataclass(frozen=True)
class RemoteFile(File):
    """One version of it. `name` and `path` are the URL without credentials."""

    version: str
    address: Address = field(repr=False)

    @classmethod
    def of(cls, address: Address, facts: Facts) -> "RemoteFile":
        size = facts.size
        if size is None:  # a response that is made as it is sent
            with closing(Transfer(address, facts, threading.Event())) as transfer:
                size = sum(map(len, transfer.chunks(0, None)))
        return cls(address.name, address.name, size, 0, facts.version, address)

    def refreshed(self) -> File:
        """Asking again would cost a request for each file and pass. A read of another version is refused."""
        return self

    def open(self) -> io.RawIOBase:
        return Reader(self.address, self.size, self.version, partial(_head, self))

    def open_native(self) -> pa.NativeFile:
        return pa.PythonFile(self.open(), "r")

    def check(self, handle: io.RawIOBase) -> None:
        """The responses have been checked."""

    def read_ranges(self, offsets: NDArray[np.int64], lengths: NDArray[np.int64], out: NDArray[np.uint8]) -> None:
        self.local().read_ranges(offsets, lengths, out)

    def sample(self) -> bytes:
        return self._sample

    def sibling(self, rename: Callable[[str], str]) -> File | None:
        *folder, name = self.address.parts or ("",)
        if rename(name) == name:
            return None
        address = replace(self.address, parts=(*folder, rename(name)))
        try:
            return RemoteFile.of(address, describe(address))
        except FileNotFoundError:
            return None

    def local(self) -> File:
        from feedline.storage.remote.download import download

        return download([self])[0]

    def chunks(self, stop: threading.Event, end: int) -> Generator[bytes, None, None]:
        with closing(Transfer(self.address, Facts(False, self.size, self.version), stop)) as transfer:
            yield from transfer.chunks(0, min(end, self.size))

    @cached_property
    def _sample(self) -> bytes:
        return super().sample()


@dataclass(frozen=True)
class Copy(File):
    """A file that was downloaded. Its pickle is that of a local file, and so holds no credential."""

    origin: RemoteFile = field(repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.path, self.size, self.modified)

    def sibling(self, rename: Callable[[str], str]) -> File | None:
        return self.origin.sibling(rename)


def describe(address: Address) -> Facts:
    return retried(address.name, lambda: driver(address).describe())


@lru_cache(64)
def _head(file: RemoteFile) -> bytes:
    """Kept, since a file is opened for its compression, for its header, and for its rows."""
    return b"".join(file.chunks(threading.Event(), FIRST_BYTES))
