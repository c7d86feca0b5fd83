"""A file's bytes, mapped into memory."""

from pathlib import Path
from zipfile import ZIP_STORED

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.storage.compression import PlainBytes, compression_of
from feedline.storage.file import File
from feedline.storage.publish import build_once, cache_folder, cache_name, opening
from feedline.storage.zip import ZipMember


def mapping(file: File) -> NDArray[np.uint8]:
    """Of a file on a local disk, as it is."""
    file.open().close()
    with pa.memory_map(file.path) as source:  # unlike Python's, Arrow's map outlives its file handle
        return np.frombuffer(source.read_buffer(), np.uint8)


@opening()
def unpacked_copy(file: File, name: str) -> File:
    """A compressed file's plain bytes, under this name in the cache folder."""

    def unpack(path: Path) -> None:
        with PlainBytes(file) as source, path.open("wb") as target:
            source.copy_to(target)

    build_once(path := cache_folder() / name, unpack)
    return File.at(file.name, str(path))


def mapped(file: File) -> tuple[NDArray[np.uint8], File]:
    """Any file's plain bytes, and the local file that they lie in: itself, its zip, or else a copy in the cache."""
    if compression_of(file) not in (None, "zip"):
        file = file.local()
        file = unpacked_copy(file, f"{cache_name([file.path, file.size, file.modified])}.plain")
    elif isinstance(file, ZipMember) and file.method == ZIP_STORED:
        data, archive = mapped(file.archive)
        return data[file.data_offset() :][: file.size], archive
    else:
        file = file.local()
    return mapping(file), file
