"""The ImageFolder and TextFolder formats."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from feedline.columns.column import Column
from feedline.data.dataset import Dataset
from feedline.data.identity import spelled
from feedline.errors import DataError, blame, quoted, warn
from feedline.formats.folders.dataset import FolderDataset, list_classes, string_array, visible, walk
from feedline.formats.records.text import NAME_THE_ENCODING, check_encoding
from feedline.formats.splits import choose
from feedline.storage.file import data_suffix
from feedline.storage.paths import PathSpec, find_paths, items_of
from feedline.storage.remote.address import Address, is_url

_IMAGE_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "ppm", "pgm", "pbm"}
_IMAGE_SUFFIXES |= {"avif", "heic", "heif", "jp2"}
IMAGE_BYTES = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL)
_NOT_A_TEXT = re.compile(r"(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini|icon\r|~\$.*|.*~", re.IGNORECASE)


@dataclass(frozen=True)
class FolderFormat(ABC):
    classes: Sequence[str] | None = None

    _column: ClassVar[str]

    def __post_init__(self) -> None:
        given = self.classes
        if given is None:
            return
        ordered = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
        names = tuple(given) if ordered else (None,)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"classes must list folders' names, in the order of their numbers, not {quoted(given)}")
        if not names or len(set(names)) < len(names):
            raise ValueError(f"classes must name at least one folder, and none twice, not {quoted(list(names), 200)}")
        object.__setattr__(self, "classes", tuple(map(str, names)))

    @abstractmethod
    def _wanted(self, path: str) -> bool: ...

    def _convert(self, contents: pa.Array) -> Column:
        return contents

    def _dataset(self, source: PathSpec, split: str | None = None) -> Dataset:
        paths = find_paths(source)
        if split is not None:
            inside = {root: [entry.name for entry in visible(root) if entry.is_dir()] for root in paths}
            paths = [str(Path(root, choose(split, names, root))) for root, names in inside.items()]
        listing = list_classes(paths, self.classes, self._wanted, f"{self._column} files")
        return FolderDataset(listing, self._column, self._convert, spelled(self))


@dataclass(frozen=True)
class ImageFolder(FolderFormat):
    """A folder with a folder of images for each class. The columns are "image", the file's bytes, and "label".

    `.classes["label"]` names the labels. A folder with no folders in it gives no "label". Hidden files, and those with
    neither the suffix nor the first bytes of an image, are left out.

    Args:
        classes: The folders to read, in the order of their labels. By default all, sorted.

    >>> import pathlib, feedline as fl
    >>> for name in "pets/cat/tom.jpg", "pets/dog/rex.png", "pets/dog/notes.txt":
    ...     pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    ...     pathlib.Path(name).touch()
    >>> pets = fl.read("pets", fl.ImageFolder())
    >>> pets, pets.classes
    (Dataset(2 rows; image: bytes, label: int64), {'label': ['cat', 'dog']})
    """

    _column: ClassVar[str] = "image"
    _spelling = "ImageFolder(classes)"

    def _wanted(self, path: str) -> bool:
        if _named_as_image(path):
            return True
        if not Path(path).is_file():
            return False
        with io.FileIO(path) as handle:
            return IMAGE_BYTES.match(handle.read(12)) is not None

    def _dataset(self, source: PathSpec, split: str | None = None) -> Dataset:
        dataset = super()._dataset(source, split)
        for root in find_paths(source) if dataset.classes and self.classes is None else ():
            entries = visible(root) if Path(root).is_dir() else ()
            if loose := sorted(entry.name for entry in entries if _named_as_image(entry.name) and entry.is_file()):
                warn(f"{root}: images that are in no class's folder are left out: {quoted(loose, 100)}")
        return dataset


@dataclass(frozen=True)
class TextFolder(FolderFormat):
    r"""A folder with a folder of text files for each class. The columns are "text", a whole file, and "label".

    `.classes["label"]` names the labels. A folder with no folders in it gives no "label". Hidden files, READMEs and
    files beside the class folders are left out. Line ends become "\n".

    Args:
        classes: The folders to read, in the order of their labels. By default all, sorted.
        encoding: The text's encoding. It is never guessed.

    >>> import pathlib, feedline as fl
    >>> for name in "neg", "pos", "unsup":
    ...     pathlib.Path("reviews", name).mkdir(parents=True)
    ...     _ = pathlib.Path("reviews", name, "0.txt").write_text(f"a {name} review")
    >>> list(fl.read("reviews", fl.TextFolder(["neg", "pos"])))
    [{'text': 'a neg review', 'label': 0}, {'text': 'a pos review', 'label': 1}]
    """

    _: KW_ONLY
    encoding: str = "utf-8"

    _column: ClassVar[str] = "text"
    _spelling = "TextFolder(classes, encoding)"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)

    def _wanted(self, path: str) -> bool:
        return not _NOT_A_TEXT.fullmatch(os.path.basename(path))  # noqa: PTH119 (a Path for each file is slow)

    def _convert(self, contents: pa.Array) -> Column:
        texts = []
        for row, raw in enumerate(contents.to_pylist()):
            try:
                text = raw.decode(self.encoding)
                near = raw[:12] if "\0" in text[:4] else None  # UTF-16 decodes as UTF-8, with NULs
            except UnicodeDecodeError as error:
                near = raw[max(0, error.start - 12) : error.end + 12]
            if near is not None:
                problem = f"expected {self.encoding} text, found the bytes {quoted(near, 100)}. {NAME_THE_ENCODING}"
                raise blame(DataError(problem), row)
            texts.append(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").encode())
        return string_array(texts)


def holds_images(source: PathSpec, others: Iterable[str], options: Mapping[str, Any]) -> bool:
    """Whether it is a folder of mostly images, with no file of the `others` suffixes beside the class folders."""
    if not isinstance(source, str | os.PathLike):
        return False
    top: Iterable[str]
    (root,) = items_of(source)
    if is_url(root):
        from feedline.storage.remote.listing import file_names

        address = Address.parse(root, options)
        top, names = ([], iter(())) if data_suffix(address.name) in others else file_names(address)
    elif os.path.isdir(root := os.path.expanduser(root)):  # noqa: PTH111, PTH112
        top, names = (entry.name for entry in visible(root)), walk(root, lambda path: True)
    else:
        return False
    sample = list(islice(names, 100))
    if 2 * sum(map(_named_as_image, sample)) <= len(sample):
        return False
    tables = set(others) - {".txt"}
    return not any(data_suffix(name) in tables for name in top)


def _named_as_image(path: str) -> bool:
    return path.rpartition(".")[2].lower() in _IMAGE_SUFFIXES
