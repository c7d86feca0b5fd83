"""Hugging Face's `metadata.jsonl`, `.csv` or `.parquet`, which lists a folder's files with their other columns."""

# A Path for each of a million files would be slow.
# ruff: noqa: PTH100, PTH113, PTH118, PTH119, PTH120, PTH206

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from os.path import abspath, basename, dirname, isfile, join
from typing import Any

import numpy as np

from feedline.columns.column import row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import owners_of
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.request import Request
from feedline.errors import DataError, Place, quoted, warn
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.csv.format import CSV
from feedline.formats.first_bytes import head_of, wide_encoding
from feedline.formats.folders.columns import Problems
from feedline.formats.folders.dataset import Listing, name_within, named_listing
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.storage.file import File

FORMATS: dict[str, Format] = {
    "metadata.jsonl": JSONL(),
    "metadata.csv": CSV(header=True),
    "metadata.parquet": Parquet(),
}
KEY = "file_name"
_NO_OPTIONS = (
    "A folder's metadata takes no options, though: save it again as plain UTF-8, or read that file by itself, or name "
    "the other files with a glob to leave it out."
)


@dataclass(frozen=True)
class Metadata:
    """The records that are rows. `files` has a listing for each column of files' names, by that column's name.

    `labels` are those of the class folders, if every file lies in one.
    """

    table: Dataset
    files: dict[str, Listing]
    labels: Array | None
    problems: Problems

    @property
    def columns(self) -> list[Name]:
        return [name for name in self.table.columns if name not in self.files]


def open_table(paths: Sequence[str], several: bool) -> Dataset | None:
    """The rows of these files, if they name any files. With `several`, "mask_file_name" and the like do too."""
    files = [File.at(path) for path in sorted(set(paths), key=lambda path: path.split(os.sep))]
    # A file of such a name may be anything, such as LJSpeech's list, so only one that has the key is parsed.
    keyed = [
        file for file in files if file.name.endswith(".parquet") or KEY.encode() in head_of(file).replace(b"\0", b"")
    ]
    table = _table(keyed) if keyed else None
    if table is None or not _keys(table, several):
        table, keyed = None, []
    if len(keyed) < len(files):
        other = next(file for file in files if file not in keyed)
        warn(f'{other.name} is left out, since it has no column "{KEY}" to tell which file a row is about.')
    return table


def _table(files: list[File]) -> Dataset:
    kinds = {basename(file.name): file.name for file in files}
    if len(kinds) > 1:
        problem = f"the folder has records of several formats, {' and '.join(kinds.values())}. Keep one kind."
        raise DataError(problem, path=files[0].name)
    format: Any = FORMATS[next(iter(kinds))]
    if hasattr(format, "encoding") and (wide := wide_encoding(head_of(files[0]))):
        format = replace(format, encoding=wide)
    try:
        table: Dataset = format._read(files)
    except DataError as error:
        error.args = (f"{error.args[0]} {_NO_OPTIONS}",)
        raise
    return table


def _keys(table: Dataset, several: bool) -> list[str]:
    keys = [str(name) for name in table.columns if name == KEY or (several and str(name).endswith(f"_{KEY}"))]
    return sorted(keys, key=lambda name: name != KEY)


def matched(table: Dataset, several: bool, listing: Listing, scopes: Sequence[str]) -> Metadata:
    """The records of the files within the folders `scopes`, and of those in the listing."""
    keys = _keys(table, several)
    places = [place for (place,) in table._origins(Request(np.arange(len(table)))).places()]
    folders = [dirname(place.path or "") for place in places]
    names, problems = _names(table, keys, places)
    absolute = {folder: abspath(folder) + os.sep for folder in set(folders)}
    paths = [absolute[folder] + name.replace("/", os.sep) for folder, name in zip(folders, names[keys[0]], strict=True)]
    everything = np.arange(len(listing))
    listed = {abspath(folder.path + name): row for row, (folder, name) in enumerate(listing.files(everything))}
    found = np.array([listed.get(path, -1) for path in paths], np.int64)
    prefixes = tuple(join(abspath(scope), "") for scope in scopes)
    rows = np.flatnonzero((found >= 0) | np.array([path.startswith(prefixes) for path in paths], bool))
    if not (found >= 0).any() and not any(isfile(paths[row]) for row in rows.tolist()):
        wanted = next((path for path in paths if path.startswith(prefixes)), paths[0])
        problem = f"it lists none of the files, but {quoted(wanted, 400)}. A {KEY} is a path from this file's folder."
        raise DataError(f"{problem} Mend them, or name the files with a glob.", path=places[0].path)
    if len(unlisted := np.setdiff1d(everything, found)):
        others = {
            abspath(absolute[at] + name) for key in keys[1:] for at, name in zip(folders, names[key], strict=True)
        }
        _warn_of_unlisted(listing, unlisted, others, places[0])
    chosen = rows.tolist()
    runs = [(folder, len(list(run))) for folder, run in groupby(folders[row] for row in chosen)]
    files = {key: named_listing(runs, [names[key][row] for row in chosen]) for key in keys}
    labels = listing.labels[owners_of(listing.firsts, found[rows])]
    # A missing file is a bad record, whose label no batch gets.
    every_file = listing.classes is not None and not any(isfile(paths[row]) for row in rows[found[rows] < 0].tolist())
    kept = {place: problems[row] for place, row in enumerate(chosen) if row in problems}
    return Metadata(table._view(rows), files, labels if every_file else None, kept)


def _names(
    table: Dataset, keys: list[str], places: list[Place]
) -> tuple[dict[str, list[str]], dict[int, tuple[Place, str]]]:
    """The names in each of these columns, with "" in a bad record; and what is wrong with those."""
    errors: list[DataError] = []
    values: dict[str, list[Any]] = {key: [None] * len(table) for key in keys}
    sound = np.zeros(len(table), bool)
    for rows, block in scanning.numbered_blocks(table._only(keys), "reading names", keys, None, errors.append):
        sound[rows] = True
        for key in keys:
            for row, value in zip(rows.tolist(), row_values(block[key]), strict=True):
                values[key][row] = value
    said = {(error.path, error.record): error.args[0] for error in errors}
    problems = {
        row: (places[row], said[places[row].path, places[row].record]) for row in np.flatnonzero(~sound).tolist()
    }
    names = {key: [name_within(value) for value in own] for key, own in values.items()}
    for key, own in names.items():
        for row in (row for row, name in enumerate(own) if not name):
            problem = f"its {key} is {quoted(values[key][row], 200)}, which is no path inside its folder. Fix it."
            problems.setdefault(row, (places[row], problem))
    return names, problems


def _warn_of_unlisted(listing: Listing, rows: Array, others: set[str], record: Place) -> None:
    """`others` are the files that further columns name."""
    left = [folder.name + name for folder, name in listing.files(rows) if abspath(folder.path + name) not in others]
    if left:
        count = "1 file is" if len(left) == 1 else f"{len(left):,} files are"
        warn(f"{count} left out, since {record.path} does not list them. The first is {quoted(left[0], 400)}.")
