"""Folders such as `year=2024`, in which Hive, Spark and pandas keep a column's value for all the rows below."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from feedline.errors import DataError, printable, quoted, warn
from feedline.storage.file import File, data_suffix

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # "007" stays text


def values_of(file: File) -> dict[str, str | None]:
    """What the folders above it say."""
    return _values_in(_path_of(file))


def _path_of(file: File) -> str:
    """A URL of a web server is escaped once more than the names on its disk."""
    return unquote(file.name) if file.name.startswith(("http://", "https://")) else file.name


def _values_in(path: str) -> dict[str, str | None]:
    return _values(path[: max(path.rfind("/"), path.rfind("\\"), 0)])


@lru_cache(1 << 10)
def _values(folder: str) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in re.split(r"[/\\]", folder))
    return {unquote(key): None if value == _MISSING else unquote(value) for key, sign, value in pairs if key and sign}


def keys_below(files: Sequence[File], paths: Sequence[str]) -> list[str]:
    """Of the partitions below the folder that was named. `paths` are the files' paths there.

    For files that were named one by one, they are those of the folders that lie straight above them.
    """
    if keys := list({key: None for path in paths for key in _values_in(path)}):
        return keys
    above = list(takewhile(lambda part: "=" in part, re.split(r"[/\\]", _path_of(files[0]))[-2::-1]))
    return list(_values("/".join(reversed(above))))


def types_of(files: Sequence[File], keys: Iterable[str]) -> dict[str, type]:
    """`int` for a key whose values are all plain integers, and `str` for the others."""
    types: dict[str, type] = {}
    for key in keys:
        values = {values_of(file).get(key) for file in files} - {None}
        types[key] = int if values and all(_INTEGER.fullmatch(value or "") for value in values) else str
    return types


def typed_values(file: File, types: Mapping[str, type]) -> dict[str, int | str | None]:
    """A file that lies in no folder of some key has no value for it."""
    typed: dict[str, int | str | None] = {}
    for key, kind in types.items():
        value = values_of(file).get(key)
        if kind is int and value is not None and not re.fullmatch(r"-?[0-9]{1,18}", value):
            problem = f"expected an integer in its folder's name, found {quoted(value)}. Give partitions=True."
            raise DataError(problem, path=file.name, column=key)
        typed[key] = value if value is None else kind(value)
    return typed


def warn_of_lost_partitions(files: Sequence[File], format: object, columns: Callable[[], Sequence[Any]]) -> None:
    """Where the files' folders have several values for a key, and it is not among the `columns` that are read."""
    chosen = getattr(format, "columns", None) or getattr(format, "partitions", None)
    seen = {key: {values_of(file).get(key, ...) for file in files} for key in ([] if chosen else values_of(files[0]))}
    keys = [key for key, values in seen.items() if len(values) > 1 and ... not in values]
    if keys and (keys := sorted(set(keys).difference(columns()), key=keys.index)):
        way_out = "To have them, read each folder on its own, add its values in a map, and concat them."
        if type(format).__name__ == "Parquet" or (format is None and data_suffix(files[0].name) == ".parquet"):
            way_out = "To make columns of them, give format=fl.Parquet(partitions=True). To do without, give columns=."
        lost = f"the values of {quoted(keys, 200)} are in folders' names, and are not read."
        warn(f"{printable(files[0].name)}: {lost} {way_out}")
