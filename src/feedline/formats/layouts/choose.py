"""From a source to its data files: without what lies beside them, and of one split."""

import errno
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from feedline.errors import DataError, printable, quoted, warn
from feedline.formats import splits
from feedline.formats.layouts import side_files
from feedline.formats.layouts.records import checked_tables, saved_to_disk, warn_of_stale_matches
from feedline.formats.layouts.side_files import base, shown
from feedline.storage.file import File, data_suffix
from feedline.storage.paths import PathSpec, find_trees
from feedline.storage.placeholders import WEB_PAGE, is_web_page
from feedline.storage.remote.retries import map_concurrently
from feedline.storage.tree import Tree
from feedline.storage.zip import is_zip_name, zip_tree

_NESTED_ZIPS = 2  # Kaggle puts train.csv.zip into a zip, and a zip may be made to hold itself


class Chosen(NamedTuple):
    """`below` has each file's path below the folder that was given, and `named` the files that were given by name."""

    files: list[File]
    below: list[str]
    named: set[str]


class _Data(NamedTuple):
    """Of a tree's paths, `all` are those that no tool has left, and `paths` the data. `splits` are by its record."""

    tree: Tree
    all: list[str]
    paths: list[str]
    splits: Mapping[str, str]


def data_files(
    source: PathSpec, formats: Mapping[str, type], guessed: bool, split: str | None, options: Mapping[str, Any]
) -> Chosen:
    """`formats` has the format for each suffix that is looked for. `guessed` means that the user gave none."""
    trees = find_trees(source, options)
    if any(is_zip_name(path) for tree in trees if tree.pattern for path in tree.paths):
        trees = [part for tree in trees for part in _with_zips_opened(tree)]
    found = [_data(tree, formats, split) for tree in trees]
    for data in found:
        if data.tree.pattern is None and split is None:
            splits.warn_of_joining(_splits(data), data.tree.root)
        elif data.tree.pattern is None and split is not None and guessed and len(found) == 1:
            _refuse_split_of_media(data, split)
    chosen = Chosen([], [], set())
    for data, paths in zip(found, _in_split(found, split), strict=True):
        if data.tree.pattern is None and paths:
            _check_folder(data, paths, formats, guessed)
        chosen.files.extend(data.tree.files(paths))
        chosen.below.extend(paths)
        if paths == [data.tree.pattern]:
            chosen.named.add(chosen.files[-1].name)
    return chosen


def _with_zips_opened(tree: Tree) -> list[Tree]:
    """Each zip that is named or matched, as a folder of its own."""
    if tree.pattern is None or not any(map(is_zip_name, tree.paths)):
        return [tree]
    opened = _opened(tree, list(filter(is_zip_name, tree.paths)))
    paths = side_files.without_leftovers(tree)
    return [opened.get(path) or tree._replace(paths=[path]) for path in paths]


def _opened(tree: Tree, zips: list[str]) -> dict[str, Tree]:
    found = zip(zips, map_concurrently(zip_tree, tree.files(zips)), strict=True)
    return {path: inner for path, inner in found if inner is not None}


def _flattened(tree: Tree, zips: list[str]) -> Tree:
    """The folder as if these zips in it were folders."""
    opened = _opened(tree, zips)
    inside = {f"{path}/{member}": (inner, member) for path, inner in opened.items() for member in inner.paths}

    def files(paths: Sequence[str]) -> list[File]:
        loose = iter(tree.files([path for path in paths if path not in inside]))
        return [inside[path][0].files([inside[path][1]])[0] if path in inside else next(loose) for path in paths]

    paths = sorted([*(path for path in tree.paths if path not in opened), *inside], key=lambda path: path.split("/"))
    return Tree(tree.root, paths, files)


def _data(tree: Tree, suffixes: Collection[str], split: str | None, depth: int = 0) -> _Data:
    if tree.paths == [tree.pattern]:
        return _Data(tree, tree.paths, tree.paths, {})
    paths = side_files.without_stand_ins(tree, side_files.without_leftovers(tree), suffixes)
    if tree.pattern is not None:
        warn_of_stale_matches(tree, paths)
        return _Data(tree, paths, side_files.without_notes(paths) if tree.pattern.endswith("*") else paths, {})
    paths, recorded = saved_to_disk(tree, paths) if ".arrow" in suffixes else (paths, {})
    paths = checked_tables(tree, paths)
    if not (chosen := side_files.data_among(paths, suffixes)):
        raise FileNotFoundError(errno.ENOENT, "No data files in", tree.root)
    zips = list(filter(is_zip_name, chosen))
    if split is not None and not zips:  # as in Kaggle's: train.csv.zip beside sample_submission.csv
        zips = [path for path in side_files.unopened_zips(paths, chosen) if splits.split_named(base(path))]
        zips = zips if zips and not splits.find_splits(chosen) else []
    if zips and depth < _NESTED_ZIPS:
        return _data(_flattened(tree, zips), suffixes, split, depth + 1)
    return _Data(tree, paths, chosen, recorded)


def _splits(data: _Data) -> dict[str, list[int]]:
    if not data.splits or not all(path in data.splits for path in data.paths):
        return splits.find_splits(data.paths)
    found = defaultdict(list)
    for place, path in enumerate(data.paths):
        found[data.splits[path]].append(place)
    return found


def _in_split(found: list[_Data], split: str | None) -> list[list[str]]:
    """The paths of each tree. Folders that have splits are each asked for theirs; else all the paths are one root."""
    if split is None:
        return [data.paths for data in found]
    own = [_splits(data) if data.tree.pattern is None else {} for data in found]
    if all(len(names) > 1 for names in own) or (len(found) == 1 and found[0].splits):
        return [_of_split(data, names, split) for data, names in zip(found, own, strict=True)]
    roots = [re.split(r"[/\\]", data.tree.root.rstrip("/\\")) for data in found]
    levels = list(zip(*roots, strict=False))
    shared = next((level for level, names in enumerate(levels) if len(set(names)) > 1), len(levels))
    places = [(number, path) for number, data in enumerate(found) for path in data.paths]
    paths = ["/".join([*roots[number][shared:], path]) for number, path in places]
    chosen: list[list[str]] = [[] for _ in found]
    for place in splits.in_split(split, paths, "/".join(roots[0][:shared]) or "."):
        chosen[places[place][0]].append(places[place][1])
    return chosen


def _refuse_split_of_media(data: _Data, split: str) -> None:
    """Where a table that is of no split, such as labels.csv, lies beside split folders of pictures or sounds."""
    if len(data.all) == len(data.paths) or _splits(data) or not splits.split_named(split):
        return
    left = sorted(set(data.all) - set(data.paths))
    if len(splits.find_splits(left)) > 1 and (media := side_files.media_call(data.tree, left, data.paths)):
        problem = (
            f"{quoted(data.paths[0], 100)} is of no split, but its {media[0]} are. For those, call "
            f"{media[1][:-1]}, split={quoted(split)}). For the table, leave out split=."
        )
        raise DataError(problem, path=data.tree.root)


def _of_split(data: _Data, names: dict[str, list[int]], split: str) -> list[str]:
    root = data.tree.root
    places = names[splits.choose(split, names, root)] if data.splits else splits.in_split(split, data.paths, root)
    return [data.paths[place] for place in places]


def _check_folder(data: _Data, paths: list[str], formats: Mapping[str, type], guessed: bool) -> None:
    """`paths` are the ones that will be read."""
    tree, counts = data.tree, Counter(map(data_suffix, paths))
    kinds = {formats[suffix]: suffix for suffix, _ in reversed(counts.most_common()) if suffix in formats}
    if len(kinds) > 1:
        examples = {kind: [path for path in paths if data_suffix(path) == suffix] for kind, suffix in kinds.items()}
        calls = []
        for kind, (first, *more) in examples.items():
            pattern = side_files.glob_for(tree, [first, *more], first[first.lower().rfind(kinds[kind]) :])
            calls.append(f"{quoted(pattern, 300)} or format=fl.{kind.__name__}()")
        some = " and ".join(shown(tree, found[0]) for found in examples.values())
        raise DataError(f"the files are of different formats, such as {some}. Choose with {'; or '.join(calls)}.")
    if guessed and not kinds and (media := side_files.media_call(tree, paths, [])) and side_files.mostly_media(paths):
        raise DataError(f"it holds {media[0]}, and no table. To read those, call {media[1]}.", path=tree.root)
    side_files.warn_of_doubts(tree, data.all, data.paths, formats, guessed)
    if guessed:
        side_files.warn_of_classes(tree, paths)


def without_empty(chosen: Chosen) -> Chosen:
    """For formats whose files are never empty, even if they have no rows. A writer that fails leaves such a file.

    One that was asked for by name stays, and is refused when it is read.
    """
    empty = [file.name for file in chosen.files if not file.size and file.name not in chosen.named]
    if len(empty) in (0, len(chosen.files)):
        return chosen
    more = f", and so are {len(empty) - 1:,} more" if empty[1:] else ""
    warn(
        f"{printable(empty[0])} is left out, since it is empty{more}. If it should have rows, write or fetch it again."
    )
    kept = [place for place, file in enumerate(chosen.files) if file.size or file.name in chosen.named]
    return Chosen([chosen.files[place] for place in kept], [chosen.below[place] for place in kept], chosen.named)


def warn_of_page(file: File) -> None:
    """For a file whose format is guessed. It may be meant, if its name is that of a text."""
    if data_suffix(file.name) in (".txt", ""):
        with file.open() as handle:
            if is_web_page(handle.read(1024)):
                warn(f"{printable(file.name)}: {WEB_PAGE} If the page is the data, give format=fl.Lines().")
