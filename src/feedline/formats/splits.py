"""Which of a root's files or folders make a split, such as "train". It goes by names alone, as Hugging Face does."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from feedline.errors import DataError, quoted, warn

_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation", "t10k"),
}
_MEANING = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}
_GAP = r"-._ =0-9"  # what parts the words of a name
_WORD = re.compile(rf"(?<![^{_GAP}])({'|'.join(_MEANING)})(?![^{_GAP}])")
_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}")  # the Hub's shards begin with their split's whole name


def checked_split(split: object) -> str | None:
    if split is not None and not isinstance(split, str):
        raise TypeError(f'split must be a name such as "train", not {quoted(split)}')
    if split is not None and (not split or re.search(r"[\[+]", split)):
        way_out = "For a part of a split, slice what read gives; for several, concat them."
        raise ValueError(f'split must be one name such as "train", not {quoted(split)}. {way_out}')
    return split


@lru_cache(1 << 10)
def split_named(name: str) -> str | None:
    """The split that one file's or folder's name holds as a word, as it is spelled there: "val" for "Val2017"."""
    words = _WORD.findall(name.lower())
    return words[0] if len({_MEANING[word] for word in words}) == 1 else None


def is_of_another_split(folder: str, split: str) -> bool:
    """Whether this relative path, with "/", evidently holds nothing of that split."""
    meanings = {_MEANING[word] for word in map(split_named, folder.split("/")) if word}
    return bool(meanings) and split.lower() in _MEANING and _MEANING[split.lower()] not in meanings


def are_splits(folders: Collection[str]) -> bool:
    """Whether these folders, which lie side by side, are splits. A "train" among "boat" and "bus" is a class."""
    named = [word for word in map(split_named, folders) if word]
    return bool(named) and (len(named) == len(folders) or len({_MEANING[name] for name in _plain(folders)}) > 1)


def _plain(folders: Iterable[str]) -> list[str]:
    return [name for folder in folders if (name := folder.lower().rstrip("0123456789")) in _MEANING]


def find_splits(paths: Sequence[str]) -> dict[str, list[int]]:
    """Each split's name, and the positions of its paths. They are relative to the root, with "/" between their parts.

    A path's outermost part that names a split decides. Paths that name none are in no split.
    """
    found: defaultdict[str, list[int]] = defaultdict(list)
    shards: defaultdict[str, list[int]] = defaultdict(list)
    for place, path in enumerate(paths):
        folder, _, name = path.rpartition("/")
        if word := _folders_split(folder):
            found[word].append(place)
        elif shard := _SHARD.match(name):
            shards[shard[1]].append(place)
        elif word := split_named(name):
            found[word].append(place)
    if any(map(split_named, shards)):  # "part-00000-of-00002" is no split, but "extra-..." beside "train-..." is
        for name, places in shards.items():
            found[name] = sorted(found[name] + places)
    if len(found) == 1 and len(tops := {path.partition("/")[0] for path in paths}) == 1 and tops != set(paths):
        inner = find_splits([path.partition("/")[2] for path in paths])  # one wrapper, such as "training_data"
        return inner if len(inner) > 1 else dict(found)
    return dict(found)


@lru_cache(1 << 10)
def _folders_split(folder: str) -> str | None:
    return next(filter(None, map(split_named, folder.split("/"))), None)


def choose(split: str, names: Collection[str], root: str) -> str:
    """Which of a root's splits, or of its split folders, is meant. An exact name wins over another spelling."""
    if (name := _meant(split, names, root)) is None:
        raise _no_such_split(split, names, root)
    return name


def _meant(split: str, names: Collection[str], root: str) -> str | None:
    word, meaning = split.lower(), _MEANING.get(split.lower(), "")
    for matches in (
        [name for name in names if name == split],
        [name for name in names if name.lower() == word],
        [name for name in names if _MEANING.get(name.lower()) == meaning],
        [name for name in names if split_named(name) == word],
        [name for name in names if _MEANING.get(split_named(name) or "") == meaning],
    ):
        if len(matches) > 1:
            problem = f"split={quoted(split)} could mean any of {quoted(sorted(matches), 200)}."
            raise DataError(f"{problem} Name one, as in split={quoted(min(matches))}.", path=root)
        if matches:
            return matches[0]
    return None


def in_split(split: str, paths: Sequence[str], root: str) -> list[int]:
    """The positions of the paths in that split. They are as for `find_splits`.

    Any other word of a path may be asked for too. Where no path names a split, all are in "train".
    """
    found = find_splits(paths)
    if (name := _meant(split, found, root)) is not None:
        return found[name]
    if split.lower() not in _MEANING:
        word = re.compile(rf"(?<![^{_GAP}/]){re.escape(split)}(?![^{_GAP}/])", re.IGNORECASE)
        exact = [place for place, path in enumerate(paths) if split in re.split(r"[/.]", path)]
        if places := exact or [place for place, path in enumerate(paths) if word.search(path)]:
            return places
    if not found:
        own = re.split(r"[/\\]", root.rstrip("/\\"))[-1].lower()
        if split.lower() == own or _MEANING.get(split.lower()) == _MEANING.get(own.rstrip("-_0123456789"), "train"):
            return list(range(len(paths)))
    raise _no_such_split(split, found, root)


def _no_such_split(split: str, names: Collection[str], root: str) -> DataError:
    if not names:
        return DataError(
            f"no file or folder in it is named for the split {quoted(split)}. Leave out split=.", path=root
        )
    return DataError(f"it has no split {quoted(split)}. Its splits are {quoted(sorted(names), 200)}.", path=root)


def warn_of_joining(names: Collection[str], root: str) -> None:
    """For a root that is read whole, and has splits of these names."""
    if len(names) > 1:
        first = next((name for name in sorted(names) if _MEANING.get(split_named(name) or "") == "train"), min(names))
        warn(
            f"{root}: its splits {quoted(sorted(names), 200)} are read as one. Choose one with split={quoted(first)}. "
            "To join them without this warning, list their paths."
        )
