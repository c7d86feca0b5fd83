"""The manifest that `feedline index` writes: the counted pieces of some files, as JSON in gzip."""

import dataclasses
import gzip
import json
import os
import shlex
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.data.identity import label, spelled
from feedline.errors import DataError, printable, quoted
from feedline.formats.format import Format
from feedline.formats.pieces.cutter import FILE, ROWS, SIZE, START, Piece
from feedline.formats.reader import Reader
from feedline.storage.file import HEAD_BYTES, File
from feedline.storage.paths import items_of
from feedline.storage.publish import cache_name
from feedline.storage.remote.address import Address, is_url

VERSION = 1
NAME = "_feedline"
_ELSEWHERE = "_counts"  # what is advised for files that no folder holds, as in a zip
_KIND = "feedline manifest"
_MOST_BYTES = 1 << 30  # unpacked

# These options choose columns or their types, and never where a record begins, so one manifest serves all values.
_OF_COLUMNS = frozenset("columns schema features partitions dtype decimal date_format extra_cells".split())  # noqa: SIM905

Location = str | Address  # an absolute path, or a URL with its options


@dataclass(frozen=True, eq=False)
class Manifest:
    """`names` are the files' paths from the folder that holds them all. `table` has the columns of `Piece`."""

    format: str
    names: list[str]
    sizes: list[int]
    table: Array

    @classmethod
    def of(cls, format: Format, files: Sequence[File], table: Array) -> "Manifest":
        return cls(format_text(format), relative_names(files), [file.size for file in files], table)

    def to_bytes(self) -> bytes:
        pieces = dict(zip(Piece._fields, self.table.T.tolist(), strict=True))
        fields = {"format": self.format, "names": self.names, "sizes": self.sizes, "pieces": pieces}
        text = json.dumps({"kind": _KIND, "version": VERSION, **fields}, separators=(",", ":"))
        return gzip.compress(text.encode(), 6, mtime=0)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Manifest":
        try:
            unpacker = zlib.decompressobj(31)
            fields = json.loads(unpacker.decompress(data, _MOST_BYTES))
            if unpacker.eof and fields["kind"] == _KIND:
                if fields["version"] > VERSION:
                    problem = f"this manifest has version {fields['version']}, from a newer release. Upgrade feedline."
                    raise DataError(problem, path=name)
                table = np.array([fields["pieces"][column] for column in Piece._fields], np.int64).T
                manifest = cls(str(fields["format"]), list(map(str, fields["names"])), list(fields["sizes"]), table)
                if manifest._is_sound():
                    return manifest
        except (zlib.error, ValueError, LookupError, TypeError, OverflowError, RecursionError):
            pass
        problem = "this is no manifest of feedline's, or a damaged one. Delete it, and write one with feedline index."
        raise DataError(problem, path=name)

    def difference(self, format: Format, names: list[str], sizes: list[int]) -> str | None:
        """Why it is not the manifest of these files, in whichever order they are."""
        if (names, sizes) != (self.names, self.sizes):
            known, found = dict(zip(self.names, self.sizes, strict=True)), dict(zip(names, sizes, strict=True))
            if added := [name for name in found if name not in known]:
                return f"it does not list {_some(added)}"
            if removed := [name for name in known if name not in found]:
                return f"it lists {_some(removed)}, which the stream does not have"
            if changed := [name for name in found if found[name] != known[name]]:
                name = changed[0]
                return f"{quoted(name, 200)} had {known[name]:,} bytes, and now has {found[name]:,}"
            if sorted(names) != sorted(self.names):
                return "the stream has some of its files more or less often"
        if (text := format_text(format)) != self.format:
            return f"it was written for {printable(self.format)}, but the stream reads {text}"
        return None

    def table_for(self, names: list[str]) -> Array:
        """With the files in this order."""
        if names == self.names:
            return self.table
        numbers = np.empty(len(names), np.int64)
        numbers[np.argsort(self.names, kind="stable")] = np.argsort(names, kind="stable")
        table = self.table.copy()
        table[:, FILE] = numbers[table[:, FILE]]
        return table[np.argsort(table[:, FILE], kind="stable")]

    def _is_sound(self) -> bool:
        if self.table.ndim != 2 or len(self.names) != len(self.sizes) or not len(self.table):
            return False
        return bool(self.table[:, [FILE, START, SIZE, ROWS]].min() >= 0 and self.table[:, FILE].max() < len(self.names))


def _some(names: Sequence[str]) -> str:
    return quoted(names[0], 200) + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def cutting_options(format: Any) -> dict[str, Any]:
    """Those of its options that are set, and that may decide where records begin."""
    fields = [field for field in dataclasses.fields(format) if field.init and field.name not in _OF_COLUMNS]
    return {field.name: value for field in fields if (value := getattr(format, field.name)) != field.default}


def can_be_written(format: Format) -> bool:
    """The command line can give only a function that it can import by its name."""
    if not isinstance(format, Reader):
        return True
    return "<" not in getattr(format.fn, "__qualname__", "<") and format.fn.__module__ != "__main__"


def format_text(format: Format) -> str:
    if isinstance(format, Reader):
        return f"Reader{format._options}"
    options = ", ".join(f"{name}={spelled(value)}" for name, value in sorted(cutting_options(format).items()))
    return f"{label(format)}({options})"


def command(format: Format, files: Sequence[File], index: Location | None = None) -> str:
    """What writes the manifest of these files."""
    words = ["--reader", format._function_name] if isinstance(format, Reader) else ["--format", label(format)]
    for name, value in () if isinstance(format, Reader) else cutting_options(format).items():
        flag = name.replace("_", "-")
        words += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", _escaped(value)]
    homeless = index is None and beside(files) is None
    words += ["--output", _ELSEWHERE] if homeless else [] if index is None else ["--output", shown(index)]
    source = shlex.quote(files[0].name) if len(files) == 1 else "SOURCE"
    where = "" if len(files) == 1 else " (SOURCE as it is given to stream, with any --split)"
    where += f' (then give stream index="{_ELSEWHERE}")' * homeless
    return printable(f"feedline index {source} {shlex.join(words)}{where}")


def _escaped(value: object) -> str:
    return str(value).replace("\t", "\\t").replace("\r", "\\r").replace("\n", "\\n")


def _paths(files: Sequence[File]) -> tuple[list[str], str]:
    """Their paths, and the folder that holds them all, with its final slash."""
    paths = [file.path for file in files] if os.sep == "/" else [file.path.replace(os.sep, "/") for file in files]
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (they may be URLs)
    return paths, shared[: shared.rfind("/") + 1]


def relative_names(files: Sequence[File]) -> list[str]:
    paths, folder = _paths(files)
    return [path[len(folder) :] for path in paths]


def beside(files: Sequence[File], name: str = NAME) -> Location | None:
    """That name in the folder that holds all the files. None if there is no such folder, as for two buckets."""
    paths, folder = _paths(files)
    if not folder or folder.endswith("://") or any(file.archived for file in files):
        return None
    if not is_url(folder):
        return folder + name
    address: Address = files[0].address  # type: ignore[attr-defined]
    depth = paths[0][len(folder) :].count("/") + 1
    return replace(address, parts=(*address.parts[:-depth], *name.split("/")))


def own_location(usual: Manifest, files: Sequence[File]) -> Location | None:
    """Where the manifest of these files lies, if the `usual` one beside them is of another set, such as a split.

    None if it is theirs, or a stale one.
    """
    names = set(relative_names(files))
    other = next((name for name in usual.names if name not in names), None)
    if other is not None and (location := beside(files, other)) is not None:
        with suppress(OSError, ValueError):
            file_at(location)
            return beside(files, f"{NAME}-{cache_name(sorted(names))[:12]}")
    return None


def shown(location: Location) -> str:
    return location if isinstance(location, str) else location.name


def file_at(location: Location) -> File:
    if isinstance(location, str):
        return File.at(location)
    from feedline.storage.remote.file import RemoteFile, describe

    if (info := describe(location)).folder:
        raise IsADirectoryError(f"{location.name} is a folder")
    return RemoteFile.of(location, info)


def load(location: Location) -> Manifest:
    file = file_at(location)
    with file.expecting([(0, file.size)]).open() as handle:
        return Manifest.from_bytes(handle.read(min(file.size, _MOST_BYTES)) or b"", shown(location))


def is_manifest(location: Location) -> bool:
    """Of any version, judging by how it begins."""
    with file_at(location).open() as handle, suppress(zlib.error):
        return _KIND.encode() in zlib.decompressobj(31).decompress(handle.read(HEAD_BYTES) or b"", 64)
    return False


def located(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Location:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"index must be the path or URL of a manifest, not {type(path).__name__}")
    (name,) = items_of(path)
    return Address.parse(name, options) if is_url(name) else str(Path(name).expanduser().absolute())
