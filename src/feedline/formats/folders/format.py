"""The ImageFolder, TextFolder and Files formats."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from feedline.columns.block import Columns
from feedline.columns.column import Column
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import Table
from feedline.data.identity import spelled, spread
from feedline.errors import quoted, warn
from feedline.formats.folders import metadata
from feedline.formats.folders.columns import (
    Beside,
    Part,
    Paths,
    SideBySide,
    Sizes,
    bytes_of,
    checked_patterns,
    decoded_texts,
    side_files,
    side_folders,
)
from feedline.formats.folders.dataset import FolderDataset, Listing, list_classes, visible, walk
from feedline.formats.folders.roots import Roots, is_wrapper_name
from feedline.formats.layouts.side_files import mostly_pictures, named_as_image
from feedline.formats.records.text import NAME_THE_ENCODING, check_encoding
from feedline.formats.splits import in_split
from feedline.storage.file import data_suffix, is_data_name
from feedline.storage.paths import PathSpec, find_paths, items_of
from feedline.storage.remote.address import Address, is_url

IMAGE_BYTES = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL)
_METADATA = tuple(metadata.FORMATS)
_NOT_A_ROW = re.compile(r"(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini|icon\r|~\$.*|.*~", re.IGNORECASE)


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
        roots = Roots(self._wanted, self.classes, strict=False, sides=False)
        listing = self._listing(roots, find_paths(source), split)
        self._warn_of_wrapper(listing)
        return FolderDataset(listing, self._column, self._convert, spelled(self))

    @property
    def _side_folders(self) -> list[str]:
        """The folders, from a file's own, in which it has files beside it."""
        return []

    def _listing(self, roots: Roots, paths: list[str], split: str | None) -> Listing:
        roots.find(paths, split)
        listing = list_classes(roots.groups, self.classes, roots.more_classes, paths[0], self._what)
        if split is None or not roots.unsplit:
            return listing
        names = [(folder.name + name).replace(os.sep, "/") for folder, name in listing.files(np.arange(len(listing)))]
        root = Path(paths[0]).as_posix() if roots.scopes == [str(Path(paths[0]))] else _common_folder(names)
        below = [name.removeprefix(f"{root}/") for name in names]
        return listing.only(np.array(in_split(split, below, root), np.int64))

    @property
    def _what(self) -> str:
        return f"{self._column} files"

    def _warn_of_wrapper(self, listing: Listing) -> None:
        filled = np.flatnonzero(np.diff(listing.firsts))
        if self.classes is None and listing.classes and len(set(listing.labels[filled].tolist())) == 1:
            folder = listing.folders[filled[0]].name
            if is_wrapper_name(Path(folder).absolute()):
                name = quoted(listing.classes[listing.labels[filled[0]]])
                warn(
                    f"every row has the label {name}, which does not look like a class. For no labels, read that "
                    f"folder itself: {quoted(folder, 400)}. If it is a class, give {type(self).__name__}([{name}])."
                )


def _common_folder(paths: list[str]) -> str:
    return os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071


@dataclass(frozen=True)
class _WithSideFiles(FolderFormat):
    """A format whose files may have others beside them, and a metadata file."""

    _: KW_ONLY
    beside: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "beside", checked_patterns(self.beside))
        if taken := [name for name in self.beside or () if name in (*self._own_columns, "label")]:
            raise ValueError(
                f"beside names the column {quoted(taken[0])}, which the format has already. Choose another name"
            )

    @property
    @abstractmethod
    def _own_columns(self) -> list[str]: ...

    @abstractmethod
    def _parts(self, listing: Listing, name: str) -> list[Part]:
        """Its `_own_columns`, the first of them called `name`."""

    @property
    def _side_folders(self) -> list[str]:
        return side_folders((self.beside or {}).values())

    def _dataset(self, source: PathSpec, split: str | None = None) -> Dataset:
        is_side_file = side_files(self.beside.values()).search if self.beside else None
        found: set[str] = set()  # the metadata files that the listing comes upon

        def wanted(path: str) -> bool:
            if path.endswith(_METADATA) and Path(path).name in metadata.FORMATS:
                found.add(path)
                return False
            return not (is_side_file and is_side_file(path)) and self._wanted(path)

        is_files = self._column == "path"
        roots = Roots(wanted, self.classes, is_files or bool(self.beside), bool(self.beside), _METADATA)
        listing = self._listing(roots, find_paths(source), split)
        scopes = tuple(f"{Path(scope)}{os.sep}".removeprefix(f".{os.sep}") for scope in roots.scopes)
        records = [path for path in map(os.path.normpath, found) if path.startswith(scopes)]
        records += roots.metadata_files()
        if (table := metadata.open_table(records, several=not is_files)) is not None:
            whole = self.classes is None and not roots.unsplit
            return self._described(
                listing, metadata.matched(table, not is_files, listing, roots.scopes if whole else ())
            )
        self._warn_of_wrapper(listing)
        self._warn_of_loose_files(listing, roots, scopes if split else ("",))
        files = FolderDataset(listing, self._column, self._convert, spelled(self))
        if self._own_columns == ["image"] and not self.beside:
            return files
        first, *others = self._parts(listing, self._column)
        labels: list[Part] = [] if listing.classes is None else [(["label"], files._only(["label"]))]
        return SideBySide(files, [first, *labels, *others, *self._besides(listing)], {}, files.classes)

    def _besides(self, listing: Listing) -> list[Part]:
        return [([name], Beside(listing, name, pattern)) for name, pattern in (self.beside or {}).items()]

    def _described(self, listing: Listing, record: metadata.Metadata) -> Dataset:
        """The files that the record lists. They keep the labels of their folders, unless it has its own."""
        (key, files), *more = record.files.items()
        name = self._column if key == metadata.KEY else key.removesuffix(f"_{metadata.KEY}")
        parts, classes = self._parts(files, name), {}
        labelled = "label" not in record.columns and len(listing.classes or ()) > 1
        if record.labels is not None and (labelled or self.classes):
            parts.insert(1, (["label"], Table(Columns({"label": record.labels}, len(files)))))
            classes["label"] = listing.classes
        parts += [*(bytes_of(own, key.removesuffix(f"_{metadata.KEY}")) for key, own in more), *self._besides(files)]
        taken = {name for names, _ in parts for name in names}
        if twice := [name for name in record.columns if name in taken]:
            warn(f"the metadata's columns {quoted(twice)} are left out, since the format gives those itself.")
        kept = [name for name in record.columns if name not in taken]
        known = {name: labels for name, labels in record.table.classes.items() if name in kept}
        return SideBySide(parts[0][1], [*parts, (kept, record.table)], record.problems, known | classes)

    def _warn_of_loose_files(self, listing: Listing, roots: Roots, scopes: tuple[str, ...]) -> None:
        """Of the files beside the class folders, in the folders whose paths begin with one of `scopes`."""
        if self.classes is not None:
            return
        read = {Path(folder.name) for folder in listing.folders}
        suffixes = {Path(name).suffix.lower() for _, name in listing.files(spread(len(listing)))}
        for root in (root for root in roots.passed if root not in read and f"{root}{os.sep}".startswith(scopes)):
            names = (entry.name for entry in visible(str(root)) if entry.is_file() and roots.wanted(entry.path))
            like_rows = (
                named_as_image if self._column == "image" else lambda name: Path(name).suffix.lower() in suffixes
            )
            if loose := sorted(filter(like_rows, names)):
                what = "images" if self._column == "image" else "files"
                warn(f"{root}: {what} that are in no class's folder are left out: {quoted(loose, 100)}")


@dataclass(frozen=True)
class ImageFolder(_WithSideFiles):
    """A folder with a folder of images for each class. The columns are "image", the file's bytes, and "label".

    `.classes["label"]` names the labels. A folder with no folders in it gives no "label". Hidden files, and those with
    neither the suffix nor the first bytes of an image, are left out. Splits such as "train" are no classes, and nor is
    one folder around the class folders.

    A `metadata.jsonl`, `.csv` or `.parquet` with the column "file_name" decides the rows and their order, and adds its
    other columns. One such as "mask_file_name" becomes the bytes of those files, as "mask".

    Args:
        classes: The folders to read, in the order of their labels. By default all, sorted.
        beside: More columns from files of the same stem, as for `Files`.
        path: Adds the column "path", which is absolute.
        sizes: Adds the upright "height" and "width". They are read from the files' headers, with no decoding.

    >>> import pathlib, feedline as fl
    >>> for name in "pets/cat/tom.jpg", "pets/dog/rex.png", "pets/dog/notes.txt":
    ...     pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    ...     pathlib.Path(name).touch()
    >>> pets = fl.read("pets", fl.ImageFolder())
    >>> pets, pets.classes
    (Dataset(2 rows; image: bytes, label: int64), {'label': ['cat', 'dog']})
    """

    _: KW_ONLY
    path: bool = False
    sizes: bool = False

    _column: ClassVar[str] = "image"
    _spelling = "ImageFolder(classes)"

    def __post_init__(self) -> None:
        for name in "path", "sizes":
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {quoted(getattr(self, name))}")
        super().__post_init__()
        for module in ("PIL", "simplejpeg") if self.sizes else ():
            if find_spec(module) is None:
                raise ModuleNotFoundError(
                    'sizes needs Pillow and simplejpeg: the "image" extra of feedline', name=module
                )

    @property
    def _own_columns(self) -> list[str]:
        return ["image", *["path"] * self.path, *["height", "width"] * self.sizes]

    def _parts(self, listing: Listing, name: str) -> list[Part]:
        paths: list[Part] = [(["path"], Paths(listing))] if self.path else []
        sizes: list[Part] = [(["height", "width"], Sizes(listing))] if self.sizes else []
        return [bytes_of(listing, name), *paths, *sizes]

    def _wanted(self, path: str) -> bool:
        if named_as_image(path):
            return True
        if not Path(path).is_file():
            return False
        with io.FileIO(path) as handle:
            return IMAGE_BYTES.match(handle.read(12)) is not None


@dataclass(frozen=True)
class Files(_WithSideFiles):
    """Any files, such as sound or video, for a `map` to open. The columns are "path", which is absolute, and "label".

    Labels, splits and metadata files are as in `ImageFolder`. Hidden files and READMEs are left out; to choose by
    suffix, read a glob such as "clips/*/*.wav". Remote files are downloaded, and the paths are those of the copies.

    Args:
        classes: The folders to read, in the order of their labels. By default all, sorted.
        beside: More columns from files of the same stem, as `{"caption": ".txt", "mask": "../masks/{stem}.png"}`. A
            pattern starts at the file's folder. It gives text for ".txt" and otherwise bytes, or None with a warning
            where the file is missing. Files that fit a pattern are no rows.

    >>> import pathlib, feedline as fl
    >>> pathlib.Path("clips/dog").mkdir(parents=True); pathlib.Path("clips/dog/1.wav").touch()
    >>> _ = pathlib.Path("clips/dog/1.txt").write_text("woof")
    >>> fl.read("clips", fl.Files(beside={"caption": ".txt"}))
    Dataset(1 row; path: str, label: int64, caption: str)
    """

    _column: ClassVar[str] = "path"
    _spelling = "Files(classes)"

    @property
    def _own_columns(self) -> list[str]:
        return ["path"]

    @property
    def _what(self) -> str:
        return "files"

    def _wanted(self, path: str) -> bool:
        return _is_row(path)

    def _parts(self, listing: Listing, name: str) -> list[Part]:
        return [(["path"], Paths(listing))]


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
        return _is_row(path)

    def _convert(self, contents: pa.Array) -> Column:
        return decoded_texts(contents, self.encoding, NAME_THE_ENCODING)


def _is_row(path: str) -> bool:
    return not _NOT_A_ROW.fullmatch(os.path.basename(path))  # noqa: PTH119 (a Path for each file is slow)


def holds_images(source: PathSpec, others: Iterable[str], options: Mapping[str, Any], described: bool) -> bool:
    """Whether it is a folder of mostly images, with no file of the `others` suffixes beside the class folders.

    Or else whether it names images by their suffix, as "photos/*.jpg" does. `described` is as in `are_images`.
    """
    if isinstance(source, str | os.PathLike | list | tuple) and all(map(_names_images, items_of(source))):
        return True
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
    sample = filter(may_be_row, names) if described else (name for name in names if not name.endswith(_METADATA))
    return are_images(islice(sample, 100), top, others, described)


def may_be_row(path: str) -> bool:
    return not path.endswith(_METADATA) and _is_row(path)


def are_images(sample: Iterable[str], top: Iterable[str], others: Iterable[str], described: bool) -> bool:
    """By a `sample` of a root's files that may be rows, and the names at its `top`.

    With `described`, a metadata file at the top is taken to describe the images. Without, it is a table like any other.
    """
    tables = set(others) - {".txt"}
    top = (name for name in top if not (described and name in metadata.FORMATS))
    return mostly_pictures(list(sample)) and not any(data_suffix(name) in tables and is_data_name(name) for name in top)


def _names_images(item: str) -> bool:
    return named_as_image(item) and not os.path.isdir(item)  # noqa: PTH112
