"""Where a user's files are written. They are made in a scratch folder, and none appears until all are whole."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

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
