"""Files that stand where the data should be: a tool's pointer to it, or the page that a server sent instead."""

import errno
import os
import re
from pathlib import Path

from feedline.errors import DataError
from feedline.storage.file import data_suffix

_ANNEX = "Fetch it with `git annex get`, or `datalad get`."
_POINTERS = {
    rb"version https://(git-lfs|hawser)\.github\.com/spec/": "a Git LFS pointer. Fetch the data with `git lfs pull`.",
    rb"(/annex|(\.\./)*\.git/annex)/objects/\S+\s*\Z": f"a git-annex pointer to the data. {_ANNEX}",
    rb"# xet version \d": "a Xet pointer. Fetch the data with `git xet checkout`, or download the file itself.",
}
_STAND_INS = {
    r"(.+)\.dvc": "only its DVC pointer is here. Fetch it with `dvc pull`.",
    r"\.(.+)\.icloud": "only iCloud's placeholder for it is here. Download it in the Finder.",
    r"(.+)\.aria2": "its download has not finished. Wait for it, or start it again.",
    r"(.+)\.(?:crdownload|incomplete|download)": "its download has not finished. Wait for it, or start it again.",
    # Without a suffix before it, ".part" is how Dask names whole shards.
    r"(.+\.[a-z]\w+)\.(?:part|partial|tmp)": "it has not been written whole. Wait for it, or fetch it again.",
}
STAND_IN_ENDINGS = (".dvc", ".icloud", ".aria2", ".crdownload", ".incomplete", ".download", ".part", ".partial", ".tmp")
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<!doctype html|<html[^>]*>\s*<(head|body)|(<\?xml[^>]*>\s*)?<Error>\s*<Code>"
    rb"|(404: Not Found|(Entry|Repository) not found|Invalid username or password\.)\s*\Z)",
    re.IGNORECASE,
)
_NEVER_A_PAGE = re.compile(r"\.(csv|tsv|json\w*|ndjson|parquet|arrow|feather|tfrec\w*|tar|tgz|zip|np[yz]|bin|idx)")
WEB_PAGE = (
    "it holds a web page or a server's error, as when a link leads to a login or a preview. Download it again, from "
    "the link to the raw file."
)


def refuse_placeholder(name: str, head: bytes) -> None:
    """`head` is the file's first kilobyte. Text may rightly be a web page, and so is not refused for that."""
    for pattern, problem in _POINTERS.items():
        if re.match(pattern, head):
            raise DataError(f"it was never downloaded: it is {problem}", path=name)
    if is_web_page(head) and _NEVER_A_PAGE.fullmatch(data_suffix(name)):
        raise DataError(WEB_PAGE, path=name)


def is_web_page(head: bytes) -> bool:
    return _PAGE.match(head) is not None


def stands_for(name: str) -> tuple[str, str] | None:
    """If a file of this name stands for another one, that one's name, and why it may be absent."""
    for pattern, problem in _STAND_INS.items():
        if found := re.fullmatch(pattern, name):
            return found[1], problem
    return None


def not_found(name: str) -> FileNotFoundError:
    """The error for a local path where nothing is. It tells of a broken link, and of a placeholder beside it."""
    path, problem = Path(name), "No such file or folder"
    if os.path.islink(name):  # noqa: PTH114 (Path's raises in a folder that may not be read)
        annexed = "annex/objects/" in path.readlink().as_posix()
        problem = f"This git-annex link has no data yet. {_ANNEX} The link" if annexed else "This link leads to nothing"
    for beside in f".{path.name}.icloud", *(path.name + ending for ending in STAND_IN_ENDINGS):
        if os.path.exists(path.parent / beside) and (found := stands_for(beside)):  # noqa: PTH110
            problem = f"No such file or folder: {found[1]} The path"
    return FileNotFoundError(errno.ENOENT, problem, name)
