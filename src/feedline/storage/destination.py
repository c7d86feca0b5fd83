"""Where a user's files are written. They are made in a scratch folder, and none appears until all are whole."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

from feedline.storage.paths import items_of
from feedline.storage.publish import scratch
from feedline.storage.remote.address import Address, is_url


class Destination(Protocol):
    """The folder of a file to be written, on a disk or in a store. `name` is that file's, without the folder."""

    name: str

    @property
    def entries(self) -> dict[str, bool]:
        """The names in the folder, and for each whether it is a folder."""

    def shown(self, name: str) -> str:
        """The path or URL of a file in it."""

    def staged(self, names: Sequence[str]) -> AbstractContextManager[Path]:
        """A local folder in which to make these files. If the block succeeds, they are moved to the destination."""

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes of each file in the folder. Like `entries`, it is looked up once."""

    def at(self, *parts: str) -> Self:
        """The destination of another file, in this folder or beneath it. Any process may use it."""

    def read(self, name: str) -> bytes: ...

    def take(self, other: Self, names: Sequence[str]) -> None:
        """Give the folder these files of a folder beneath it, together. They may also stay there."""

    def remove_folder(self) -> None: ...

    def locked(self) -> AbstractContextManager[None]:
        """Waits for other jobs that write this file, where the file system can tell."""


def destination_of(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Destination:
    (name,) = items_of(path)
    if not is_url(name):
        return _OnDisk(Path(name).expanduser())
    from feedline.storage.remote.upload import Upload

    return Upload(Address.parse(name, options))


class _OnDisk:
    def __init__(self, path: Path) -> None:
        self.name, self._folder = path.name, path.parent

    @cached_property
    def entries(self) -> dict[str, bool]:
        return {path.name: path.is_dir() for path in self._folder.iterdir()} if self._folder.is_dir() else {}

    def shown(self, name: str) -> str:
        return str(self._folder / name)

    @contextmanager
    def staged(self, names: Sequence[str]) -> Iterator[Path]:
        with scratch(self._folder.absolute() / self.name) as folder:
            yield folder
            for name in names:
                (folder / name).replace(folder.with_name(name))

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: (self._folder / name).stat().st_size for name, folder in self.entries.items() if not folder}

    def at(self, *parts: str) -> Self:
        return type(self)(self._folder.absolute().joinpath(*parts))

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def take(self, other: Self, names: Sequence[str]) -> None:
        for name in names:
            (other._folder / name).stat()  # so that none is moved unless all are there
        for name in names:
            (other._folder / name).replace(self._folder / name)

    def remove_folder(self) -> None:
        shutil.rmtree(self._folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        import filelock

        path = self._folder / f".{self.name}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.callback(path.unlink, missing_ok=True)
            with suppress(OSError, NotImplementedError):  # the file system has no locks
                stack.enter_context(filelock.FileLock(path))
            yield
