"""What a file's name says of it, on a disk or in a store."""

import re
from collections.abc import Sequence
from pathlib import Path

SHARD = r"-\d+-of-\d+"
COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib", ".zst": "zstd", ".zstd": "zstd"}
COMPRESSIONS |= {".bz2": "bz2", ".xz": "xz"}
COMPRESSION = "|".join(map(re.escape, COMPRESSIONS))

# What comes with a download, and the marks of Spark's jobs, such as _SUCCESS.
_STRAY = re.compile(r"(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini|~\$.*|_[^.]*", re.IGNORECASE)


def data_suffix(name: str) -> str:
    """In lower case, and without that of the compression or a shard's number: ".csv" for "A.CSV.gz"."""
    return Path(re.sub(rf"({SHARD})?({COMPRESSION})?$", "", name.lower())).suffix


def named_compression(name: str) -> str | None:
    return COMPRESSIONS.get(Path(name).suffix.lower())


def is_data_name(name: str) -> bool:
    """Whether it is read when its folder is."""
    return not name.startswith((".", "_")) and not _STRAY.fullmatch(name)


def is_stray(name: str, pattern: str) -> bool:
    """Whether a glob matched this file only by taking all in its folder, and it is no data."""
    return Path(pattern).name in ("*", "**", "*.*") and _STRAY.fullmatch(name) is not None


def of_format(names: list[str], suffixes: Sequence[str]) -> list[str]:
    """Of a folder's files, those that have one of `suffixes`, or else all."""
    shards = {name for name in names if re.search(SHARD, Path(name).name) and not data_suffix(name)}
    return [name for name in names if data_suffix(name) in suffixes or name in shards] or names
