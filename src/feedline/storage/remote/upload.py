"""Sending finished files to a remote folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from feedline.storage.publish import cache_folder, cache_name, scratch
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import driver
from feedline.storage.remote.drivers.buckets import BucketDriver
from feedline.storage.remote.drivers.generic import Info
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
        new = [name for name in names if name not in self.entries]
        with scratch(cache_folder() / cache_name(self.shown(self.name))) as folder:
            yield folder
            self._together(lambda name: self._send(folder / name), names, new)

    @cached_property
    def entries(self) -> dict[str, bool]:
        return {name: info.folder for name, info in self._listed.items()}

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: info.size or 0 for name, info in self._listed.items() if not info.folder}

    def at(self, *parts: str) -> Self:
        other = type(self)(self._folder.child(*parts))
        if len(parts) > 1 and not isinstance(driver(other._folder), BucketDriver):  # there it would make the bucket
            system, folder = other._folder.connect()
            retried(other._folder.name, lambda: system.makedirs(folder, exist_ok=True))
        return other

    def read(self, name: str) -> bytes:
        address = self._folder.child(name)
        system, path = address.connect()
        return bytes(retried(address.name, lambda: system.cat_file(path)))

    def take(self, other: Self, names: Sequence[str]) -> None:
        """The store copies them by itself."""

        def copy(name: str) -> None:
            address = self._folder.child(name)
            (system, target), (_, source) = address.connect(), other._folder.child(name).connect()

            def call() -> None:
                try:
                    system.cp_file(source, target)
                except NotImplementedError:  # SFTP and its like can only move
                    system.mv(source, target)

            retried(address.name, call, answered=True)

        self._together(copy, names, [name for name in names if name not in self._listed])

    def remove_folder(self) -> None:
        map_concurrently(self._remove, self.at(self.name).sizes)
        if not isinstance(driver(self._folder), BucketDriver):
            system, folder = self._folder.connect()
            with suppress(OSError):
                system.rmdir(folder)

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext()

    @cached_property
    def _listed(self) -> dict[str, Info]:
        forget_listings()
        try:
            return dict(retried(self._folder.name, lambda: driver(self._folder).children()))
        except FileNotFoundError:
            return {}

    def _together(self, make: Callable[[str], None], names: Sequence[str], new: Sequence[str]) -> None:
        """A store cannot rename, so files are made under their own names. If one fails, the `new` ones are deleted."""
        try:
            map_concurrently(make, names)
        except BaseException:
            with suppress(OSError):
                map_concurrently(self._remove, new)
            raise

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
