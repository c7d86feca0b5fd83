"""The files in a zip archive, which are read where they lie."""

import errno
import io
import lzma
import os
import re
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from feedline.errors import DataError, quoted
from feedline.storage.file import File, is_clutter
from feedline.storage.publish import build_once, cache_folder, cache_name, check_space, opening
from feedline.storage.tree import Tree, is_listed

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # its signature, and the lengths of the name and the extra field after it
_ENCRYPTED, _UTF8 = 1, 1 << 11  # flags
_STEP = 1 << 20
# zipfile bounds what it unpacks at once only for deflate. The others get so few bytes that they cannot make 100 MB.
_MOST_PACKED = {zipfile.ZIP_STORED: _STEP, zipfile.ZIP_DEFLATED: _STEP, zipfile.ZIP_BZIP2: 64}
_FEW_BYTES = 2048


def is_zip_name(name: str) -> bool:
    return name[-4:].lower() == ".zip"


@dataclass(frozen=True)
class ZipMember(File):
    """`name` and `path` go on from the archive's, as if that were a folder. `size` is that of the unpacked bytes."""

    archive: File = field(repr=False)
    member: str = field(repr=False)
    offset: int = field(repr=False)  # of its header
    packed_size: int = field(repr=False)
    method: int = field(repr=False)
    crc: int = field(repr=False)
    problem: str = field(default="", repr=False)  # why it cannot be read

    archived = True
    _spelling = "ZipMember(name, path, size, modified)"

    def refreshed(self) -> File:
        """Not listed again, which would read the archive's list for each member. Reading refuses a changed archive."""
        return self

    def open(self) -> io.RawIOBase:
        if self.problem:
            raise DataError(self.problem, path=self.name)
        return _MemberReader(self, self.archive.open(), owns=True)

    def open_native(self) -> pa.NativeFile:
        return pa.PythonFile(self.open(), "r")

    def check(self, handle: io.RawIOBase | pa.NativeFile) -> None:
        """Nothing to do: each read checks the archive."""

    def data_offset(self) -> int:
        """Where its packed bytes begin in the archive."""
        with self.archive.open() as handle, _explained(self):
            return _seek_data(handle, self)

    def sample(self) -> bytes:
        return self.crc.to_bytes(4, "little")

    def touched(self) -> int:
        return self.archive.touched()

    def sibling(self, rename: Callable[[str], str]) -> File | None:
        name = rename(self.member)
        return None if name == self.member else (members(self.archive) or {}).get(name)

    @opening()
    def local(self) -> File:
        copy = File.at(self.name, str(unpacked([self]) / self.member))
        return _Unpacked(copy.name, copy.path, copy.size, copy.modified, self)

    def downloaded(self, copy_of: Callable[[File], File]) -> "ZipMember":
        """The same member of a copy of the outermost archive."""
        archive = self.archive.downloaded(copy_of) if isinstance(self.archive, ZipMember) else copy_of(self.archive)
        return replace(self, path=f"{archive.path}/{self.member}", modified=archive.modified, archive=archive)


@dataclass(frozen=True)
class _Unpacked(File):
    origin: ZipMember = field(repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.path, self.size, self.modified)

    def sibling(self, rename: Callable[[str], str]) -> File | None:
        return self.origin.sibling(rename)


def outermost(file: File) -> File:
    """The archive that holds it, or itself."""
    return outermost(file.archive) if isinstance(file, ZipMember) else file


def members(archive: File) -> dict[str, ZipMember] | None:
    """By their paths, in the order of a folder's files. None if it is no zip, whatever its name says."""
    with archive.open() as handle:
        if handle.read(2) != b"PK":
            return None
        with _explained(archive), zipfile.ZipFile(handle) as opened:
            entries = opened.infolist()
    if sum(entry.compress_size for entry in entries) > archive.size:
        problem = "its members share their bytes, as in an archive that is made to fill a disk. Do not unpack it."
        raise DataError(problem, path=archive.name)
    named = {path: entry for entry in entries if (path := _path(entry))}  # of two with one name, the later one counts
    return {path: _member(archive, path, named[path]) for path in sorted(named, key=lambda path: path.split("/"))}


def _path(entry: zipfile.ZipInfo) -> str:
    """Empty for a folder."""
    name = entry.filename
    if not entry.flag_bits & _UTF8 and not name.isascii():
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
            name = name.encode("cp437").decode()
    parts = name.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".")) if parts[-1] else ""


def _member(archive: File, path: str, entry: zipfile.ZipInfo) -> ZipMember:
    problem = ""
    if entry.flag_bits & _ENCRYPTED:
        problem = "it is locked with a password. Unpack the archive, and read the folder."
    elif stat.S_ISLNK(entry.external_attr >> 16):
        problem = "it is a link, and not a file. Unpack the archive, and read the folder."
    where = entry.header_offset, entry.compress_size, entry.compress_type, entry.CRC
    names = f"{archive.name}/{path}", f"{archive.path}/{path}"
    return ZipMember(*names, entry.file_size, archive.modified, archive, path, *where, problem)


def zip_tree(archive: File, inside: str = "") -> Tree | None:
    """The archive as a folder, or the folder, file or glob that is `inside` it. None if it is no zip."""
    if (found := members(archive)) is None:
        return None
    inside = inside.strip("/")
    root, start, pattern = archive.name, "", None
    if inside in found:
        paths, pattern = [inside], inside
    elif not inside or any(path.startswith(f"{inside}/") for path in found):
        root, start = f"{root}/{inside}".rstrip("/"), inside and f"{inside}/"
        paths = [path[len(start) :] for path in found if path.startswith(start)]
        paths = [path for path in paths if all(map(is_listed, path.split("/")))]
    else:
        paths, pattern = _matching(found, inside), inside
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No data files in", f"{archive.name}/{inside}".rstrip("/"))
    return Tree(root, paths, lambda paths: [found[start + path] for path in paths], pattern)


def _matching(paths: Iterable[str], pattern: str) -> list[str]:
    parts = pattern.split("/")
    return [path for path in paths if _fits(path.split("/"), parts) and not is_clutter(path, pattern)]


def _fits(names: list[str], patterns: list[str]) -> bool:
    if not names or not patterns:
        return not names and patterns in ([], ["**"])
    if names[0].startswith(".") and not patterns[0].startswith("."):
        return False
    if patterns[0] == "**":
        return _fits(names, patterns[1:]) or _fits(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])


def unpacked(chosen: Sequence[ZipMember], advance: Callable[[int], None] = lambda count: None) -> Path:
    """A folder in the cache that holds these members of one archive, for the formats that need files on a disk."""
    archive = chosen[0].archive
    for file in chosen:
        if file.problem or ".." in file.member.split("/") or re.match(r"[A-Za-z]:", file.member):
            raise DataError(file.problem or "no local file can have this name. Rename it.", path=file.name)

    def build(folder: Path) -> None:
        check_space(folder.parent, sum(file.size for file in chosen), f"Unpacking {archive.name}")
        with archive.open() as handle:
            for file in sorted(chosen, key=lambda file: file.offset):
                (folder / file.member).parent.mkdir(parents=True, exist_ok=True)
                with _MemberReader(file, handle, owns=False) as source, (folder / file.member).open("xb") as target:
                    shutil.copyfileobj(source, target)
                advance(file.size)

    folder = cache_folder() / cache_name([(file.member, file.size, file.crc) for file in chosen])
    build_once(folder, build, lambda folder: all((folder / file.member).is_file() for file in chosen))
    return folder


class _Packed:
    """The archive, for zipfile: in reads of at most `most` bytes."""

    def __init__(self, handle: io.RawIOBase, most: int) -> None:
        self._handle, self._most = handle, most

    def read(self, count: int) -> bytes:
        return self._handle.read(min(count, self._most))

    def seekable(self) -> bool:
        return False


class _MemberReader(io.RawIOBase):
    """To seek, it reads and discards, if need be from the start. At its end, zipfile checks the checksum."""

    def __init__(self, file: ZipMember, handle: io.RawIOBase, owns: bool) -> None:
        self._file, self._handle, self._owns = file, handle, owns
        self._source: Any = None
        self._position = self._reached = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        out, filled = memoryview(buffer).cast("B"), 0
        with _explained(self._file, partial(self._file.archive.check, self._handle)):
            if self._source is None or self._position < self._reached:
                self._source, self._reached = self._started(), 0
            while self._reached < self._position and self._next(self._position - self._reached):
                pass
            while filled < len(out) and (data := self._next(len(out) - filled)):
                out[filled : filled + len(data)] = data
                filled += len(data)
        self._position += filled
        return filled

    def close(self) -> None:
        if self._owns:
            self._handle.close()
        super().close()

    def _next(self, count: int) -> bytes:
        data: bytes = self._source.read1(min(count, _STEP))
        self._reached += len(data)
        if not data and self._reached < self._file.size:
            raise EOFError("it ends early")
        return data

    def _started(self) -> Any:
        """Not through a ZipFile, which would read the list of all members again for each one that is opened."""
        file, entry = self._file, zipfile.ZipInfo(self._file.member)
        entry.compress_type, entry.compress_size, entry.file_size = file.method, file.packed_size, file.size
        entry.CRC = file.crc
        _seek_data(self._handle, file)
        packed: Any = _Packed(self._handle, _MOST_PACKED.get(file.method, _FEW_BYTES))
        return zipfile.ZipExtFile(packed, "r", entry)


def _seek_data(handle: io.RawIOBase, file: ZipMember) -> int:
    handle.seek(file.offset)
    signature, name, extra = _LOCAL_HEADER.unpack(handle.read(_LOCAL_HEADER.size))
    if signature != b"PK\3\4":
        raise zipfile.BadZipFile("its header is not where the archive lists it")
    return handle.seek(name + extra, os.SEEK_CUR)


@contextmanager
def _explained(file: File, check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`check` raises if the archive has changed, which would then be the cause."""
    try:
        yield
    except NotImplementedError as error:
        problem = f"Python cannot unpack it ({error}), as with Deflate64. Unpack the archive, and read the folder."
        raise DataError(problem, path=file.name) from None
    except (zipfile.BadZipFile, EOFError, OSError, UnicodeError, zlib.error, lzma.LZMAError, struct.error) as error:
        check()
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # a damaged offset may be a negative one
            raise
        problem = f"the zip archive is damaged or cut short ({quoted(str(error), 100)}). Fetch it again."
        raise DataError(problem, path=file.name) from None
    check()
