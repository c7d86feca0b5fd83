"""Sending finished files to a remote folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from feedline.storage.publish import cache_folder, cache_name, scratch
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import driver
from feedline.storage.remote.drivers.hub import forget_listings
from feedline.storage.remote.retries import map_concurrently, retried


class Upload:
    """The `Destination` of the file at `address`."""

    def __init__(self, address: Address) -> None:
        if address.scheme in ("http", "https"):
            raise ValueError(f"{address.name} cannot be written: HTTP is only for reading. Use the store's own URL.")
        address.require_driver()
        self.name = "".join(address.parts[-1:])
        self._folder = replace(address, parts=(*address.parts[:-1], ""))

    def shown(self, name: str) -> str:
        return self._folder.child(name).name

    @contextmanager
    def staged(self, names: Sequence[str]) -> Iterator[Path]:
        """A store cannot rename, so the files are sent under their own names, and deleted again if one fails."""
        new = [name for name in names if name not in self.entries]
        with scratch(cache_folder() / cache_name(self.shown(self.name))) as folder:
            yield folder
            try:
                map_concurrently(self._send, [folder / name for name in names])
            except BaseException:
                with suppress(OSError):
                    map_concurrently(self._remove, new)
                raise

    @cached_property
    def entries(self) -> dict[str, bool]:
        forget_listings()
        try:
            listed = retried(self._folder.name, lambda: driver(self._folder).children())
        except FileNotFoundError:
            return {}
        return {name: info.folder for name, info in listed}

    def _send(self, path: Path) -> None:
        address = self._folder.child(path.name)

        def send() -> None:
            system, target = address.connect()
            system.put_file(os.fspath(path), target)

        retried(address.name, send, answered=True)

    def _remove(self, name: str) -> None:
        address = self._folder.child(name)
        system, target = address.connect()
        with suppress(FileNotFoundError):
            retried(address.name, lambda: system.rm_file(target))
