"""The columns that a folder's files have besides their bytes: their paths, their sizes, and the files beside them."""

import codecs
import io
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, text_in_arrow
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.traits import Traits
from feedline.errors import DataError, Place, at_row, blame, blamed, quoted, warn
from feedline.formats.folders.dataset import FolderDataset, Listing, contents_of, string_array
from feedline.formats.images.metadata import JPEG, PNG

Part = tuple[Sequence[Name], Dataset]  # some columns, and a dataset that has them
Problems = Mapping[int, tuple[Place, str]]  # the bad records, by their rows

_HEAD_BYTES = 1 << 16


class SideBySide(Dataset):
    """The columns of several datasets of one length. `files` tells where the rows came from."""

    def __init__(self, files: Dataset, parts: Sequence[Part], problems: Problems, classes: Mapping[Name, Any]) -> None:
        self._files, self._parts, self._problems = files, parts, problems
        self._bad = np.array(sorted(problems), np.int64)
        self._traits = Traits(classes=dict(classes))

    def __len__(self) -> int:
        return len(self._files)

    def _fetch(self, request: Request) -> Columns:
        if len(self._bad) and (bad := np.isin(request.indices, self._bad)).any():
            place, problem = self._problems[int(request.indices[bad.argmax()])]
            raise blame(place.error(problem), int(bad.argmax()))
        data: dict[Name, Column] = {}
        for names, part in self._parts:
            block = part._fetch(replace(request, borrowed=None)).to_columns()
            data |= {name: block[name] for name in names}
        return Columns(data, len(request.indices))

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        kept = [([name for name in own if name in names], part) for own, part in self._parts]
        parts = [(own, part._only(own)) for own, part in kept if own]
        count = sum(len(own) for own, _ in parts)
        if count < len(set(names)) or count == sum(len(own) for own, _ in self._parts):
            return self
        return SideBySide(self._files, parts, self._problems, self._traits.classes)

    def _origins(self, request: Request) -> Origins:
        return self._files._origins(request)

    def _identity(self) -> Identity:
        return Identity(digest(*(f"{list(names)}{part._identity()}" for names, part in self._parts)))

    def _signature(self) -> str:
        return digest(*(f"{list(names)}{part._signature()}" for names, part in self._parts))


def _unchanged(contents: pa.Array) -> Column:
    return contents


def bytes_of(listing: Listing, name: str) -> Part:
    return [name], FolderDataset(listing, name, _unchanged, name)


class Paths(FolderDataset):
    """The column "path". It is absolute, so that it holds in any worker and working folder."""

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing, "path", _unchanged, "path")

    def _fetch(self, request: Request) -> Columns:
        paths = [path.replace("/", os.sep) for path in self._paths(request.indices)]
        return Columns({"path": text_in_arrow(paths) if paths else string_array([])}, len(paths))


class Sizes(FolderDataset):
    """The columns "height" and "width" of the upright images, from their headers."""

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing, "height", _unchanged, "sizes")

    def _fetch(self, request: Request) -> Columns:
        sizes = np.empty((2, len(request.indices)), np.int64)
        for row, path in enumerate(self._paths(request.indices)):
            try:
                sizes[:, row] = _upright_size(path)
            except DataError as error:
                raise blame(error, row) from None
        return Columns({"height": sizes[0], "width": sizes[1]}, sizes.shape[1])

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        return self


def _upright_size(path: str) -> tuple[int, int]:
    from feedline.formats.images.header import header

    with suppress(DataError, OSError), io.FileIO(path) as handle:
        if (head := handle.read(_HEAD_BYTES)).startswith((JPEG, PNG)):  # other formats may keep a header at their end
            return header(head).upright_size
    return header(contents_of([path])[0].as_py()).upright_size


def checked_patterns(beside: Any) -> dict[str, str] | None:
    if beside is None:
        return None
    example = '{"caption": ".txt", "mask": "../masks/{stem}.png"}'
    if not isinstance(beside, Mapping) or not all(isinstance(text, str) for item in beside.items() for text in item):
        raise TypeError(f"beside must give each column a suffix or a pattern, as in {example}, not {quoted(beside)}")
    for pattern in beside.values():
        whole = _whole(pattern)
        if "{stem}" not in whole or re.search(r"^/|^\w:|[{}*]", whole.replace("{stem}", "a")):
            raise ValueError(
                f"beside takes a suffix, or a path from the file's folder with {{stem}} in it, as in {example}, "
                f"not {quoted(pattern)}"
            )
    return dict(beside) or None


def _whole(pattern: str) -> str:
    pattern = pattern.replace("\\", "/")
    return f"{{stem}}{pattern}" if re.fullmatch(r"\.[^/{]+", pattern) else pattern


def side_files(patterns: Collection[str]) -> re.Pattern[str]:
    """Finds the paths that the patterns may name, also where the file that they go with is missing."""
    tails = (re.sub(r"^(\.\.?/)+", "", _whole(pattern)) for pattern in patterns)
    sources = (re.escape(tail).replace(r"\{stem\}", "\0") for tail in tails)
    either = "|".join(source.replace("/", r"[/\\]").replace("\0", r"[^/\\]+") for source in sources)
    return re.compile(rf"(?:^|[/\\])(?:{either})$")


def side_folders(patterns: Collection[str]) -> list[str]:
    """The folders that the patterns lead to, from a file's own."""
    return sorted({_whole(pattern).partition("{stem}")[0].rpartition("/")[0] for pattern in patterns})


class Beside(FolderDataset):
    """For each listed file, the one that `pattern` names: its text for ".txt", or else its bytes."""

    def __init__(self, listing: Listing, name: str, pattern: str) -> None:
        super().__init__(listing, name, _texts if pattern.lower().endswith(".txt") else _unchanged, pattern)
        self._pattern = _whole(pattern)
        steps = (np.arange(start, min(start + (1 << 14), len(self))) for start in range(0, len(self), 1 << 14))
        self._found = np.fromiter((os.path.isfile(path) for rows in steps for path in self._paths(rows)), bool)  # noqa: PTH113
        if len(missing := np.flatnonzero(~self._found)):
            warn(
                f"{len(missing):,} of {len(self):,} files have no {quoted(pattern)} beside them, and get None in the "
                f"column {quoted(name)}. The first that is missing is {quoted(self._paths(missing[:1])[0], 400)}."
            )

    def _paths(self, indices: Array) -> list[str]:
        def beside(path: str) -> str:
            folder, name = os.path.split(path)
            return os.path.normpath(f"{folder}/{self._pattern.replace('{stem}', name.rpartition('.')[0] or name)}")

        return list(map(beside, super()._paths(indices)))

    def _fetch(self, request: Request) -> Columns:
        assert self._name is not None
        found = self._found[request.indices]
        paths = self._paths(request.indices[found])
        try:
            with naming(self._name):
                column: Any = self._convert(contents_of(paths))
        except DataError as error:
            if (row := blamed(error)) is not None:
                error.path = paths[row]
                at_row(error, int(np.flatnonzero(found)[row]))
            raise
        if not found.all():
            column = column.take(pa.array(found.cumsum() - 1, mask=~found))
        return Columns({self._name: column}, len(found))

    def _files_in_use(self) -> list[str]:
        return self._paths(np.flatnonzero(self._found)[:1])


def _texts(contents: pa.Array) -> Column:
    return decoded_texts(contents, None, "Save the file as UTF-8.")


def decoded_texts(contents: pa.Array, encoding: str | None, advice: str) -> Column:
    r"""With "\n" for line ends. Without an `encoding` it is UTF-8, or the UTF-16 that a byte-order mark tells."""
    texts = []
    for row, raw in enumerate(contents.to_pylist()):
        own = encoding or ("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")
        try:
            text = raw.decode(own)
            near = raw[:12] if "\0" in text[:4] else None  # UTF-16 decodes as UTF-8, with NULs
        except UnicodeDecodeError as error:
            near = raw[max(0, error.start - 12) : error.end + 12]
        if near is not None:
            raise blame(DataError(f"expected {own} text, found the bytes {quoted(near, 100)}. {advice}"), row)
        texts.append(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").encode())
    return string_array(texts)
