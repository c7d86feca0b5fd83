"""The files that one path names, on a disk, in a store or in a zip, before the data is chosen among them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from feedline.storage.file import File, is_data_name

DELTA_LOG = "_delta_log"


class Tree(NamedTuple):
    """All in a folder, or else the files that a `pattern` matches. A file that is named is its own pattern."""

    root: str  # the folder, as messages show it
    paths: list[str]  # relative to it, with "/", in the order in which they are read
    files: Callable[[Sequence[str]], list[File]]  # of some of the paths
    pattern: str | None = None


def is_listed(name: str) -> bool:
    """Whether a folder's Tree has the file or subfolder of this name: it may be data, or tell which files are."""
    return is_data_name(name) or name == DELTA_LOG or name.endswith(".icloud")


def below_fixed_part(pattern: str, names: Sequence[str]) -> tuple[str, str, list[str]]:
    """The folder above a pattern's first wildcard or brace, and below it the pattern and the names that it matched."""
    fixed = re.split(r"[*?[{]", pattern)[0] if list(names) != [pattern] else pattern
    folder = fixed[: fixed.rfind("/") + 1]
    if not all(name.startswith(folder) for name in names):  # glob drops a doubled slash
        folder = ""
    return folder[:-1] or folder, pattern[len(folder) :], [name[len(folder) :] for name in names]
