"""Sending finished files to a remote folder."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from feedline.storage.publish import cache_folder
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import driver
from feedline.storage.remote.parallel import each
from feedline.storage.remote.retries import retried


class Destination:
    """The folder of the file at `address`. `entries` says of each name in it whether that is a folder."""

    def __init__(self, address: Address) -> None:
        if address.scheme in ("http", "https"):
            raise ValueError(f"{address.name} cannot be written: HTTP is only for reading. Use the store's own URL.")
        address.require_driver()
        self._folder = replace(address, parts=(*address.parts[:-1], ""))
        self.entries: dict[str, bool] = {}
        with suppress(FileNotFoundError):
            listed = retried(self._folder.name, lambda: driver(self._folder).children())
            self.entries = {name: facts.folder for name, facts in listed.items()}

    def shown(self, name: str) -> str:
        return self._folder.child(name).name

    @contextmanager
    def staged(self, names: Sequence[str]) -> Iterator[Path]:
        """A local folder in which to make the files. A store cannot rename, so none is sent until all are whole."""
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".upload-", dir=cache_folder()) as folder:
            yield Path(folder)
            try:
                each(self._send, [Path(folder, name) for name in names])
            except BaseException:
                # Some shards would pass for the whole.
                with suppress(OSError):
                    each(self._remove, [name for name in names if name not in self.entries])
                raise

    def _send(self, path: Path) -> None:
        address = self._folder.child(path.name)

        def send() -> None:
            system, target = address.connect()
            system.put_file(os.fspath(path), target)

        retried(address.name, send, known=True)

    def _remove(self, name: str) -> None:
        address = self._folder.child(name)
        system, target = address.connect()
        with suppress(FileNotFoundError):
            retried(address.name, lambda: system.rm_file(target))
