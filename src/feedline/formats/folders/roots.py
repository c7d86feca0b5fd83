"""Which folders are the classes: not a dataset's splits, and not one folder that only wraps the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from feedline.errors import DataError, quoted, warn
from feedline.formats.folders.dataset import Group, Wanted, folder_at, visible, walk
from feedline.formats.splits import are_splits, choose, find_splits, split_named, warn_of_joining

# Words for the files themselves, which say nothing of a class.
_GENERIC = re.compile(
    r"(image|img|photo|picture|jpe?g|png|frame|data|dataset|file|sample|raw|all|wav|audio|clip|video|text|txt|doc"
    r"|unlabell?ed|unknown)s?"
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MOST_WRAPPERS = 16  # links may lead in a circle


def is_wrapper_name(folder: Path) -> bool:
    words = (word.lower() for word in _WORDS.findall(folder.name))
    return any(map(_GENERIC.fullmatch, words)) or folder.name == folder.absolute().parent.name


@dataclass
class Roots:
    """Finds the `groups` of files to list.

    With `strict`, a wrapper around files gives them no label. Without, it stays their one class, as it was released.
    With `sides`, some folders may hold only files that go beside the rows.
    """

    wanted: Wanted
    classes: Sequence[str] | None
    strict: bool
    sides: bool
    metadata: Sequence[str] = ()  # the names of the files that may list the rows

    groups: list[Group] = field(default_factory=list)
    more_classes: set[str] = field(default_factory=set)  # those of all the splits
    scopes: list[str] = field(default_factory=list)  # the folders whose files were asked for: roots, or their splits
    passed: list[Path] = field(default_factory=list)  # the folders above the classes
    unsplit: bool = False  # no folder is named for the split, so the files' own paths have to tell
    _alone: bool = True

    def find(self, paths: Sequence[str], split: str | None) -> None:
        """`paths` are folders, or else files, whose class is the folder that they lie in."""
        is_folder = {path: Path(path).is_dir() for path in paths}
        folders = [Path(path) for path in paths if is_folder[path]]
        self._alone = len(folders) == 1
        names = {folder.name: folder for folder in folders}
        if split and len(names) == len(paths) and _several_splits(list(names)):
            self._add_splits(folders[0].parent, names, split)
            return
        for folder in folders:
            self._add_root(folder, split)
        if files := [Path(path) for path in paths if not is_folder[path] and self.wanted(path)]:
            self._add_files(files, split)

    def metadata_files(self) -> list[str]:
        """Those in the folders above the classes."""
        return [str(path) for folder in self.passed for name in self.metadata if (path := folder / name).is_file()]

    def _add_files(self, files: list[Path], split: str | None) -> None:
        parents: dict[Path, list[str]] = {}
        for file in files:
            parents.setdefault(file.parent, []).append(file.name)
        names = sorted({parent.absolute().name for parent in parents})
        first = next(iter(parents)).absolute()
        wrapped = len(names) == 1 and (_is_plain_split(names[0]) or (self.strict and is_wrapper_name(first)))
        flat = self.classes is None and not self.groups and (wrapped or _several_splits(names))
        if flat and split is None:
            warn_of_joining(names, str(files[0].parent.parent))
        self.unsplit = split is not None
        for parent, own in parents.items():
            self.groups.append(Group(None if flat else parent.absolute().name, folder_at(str(parent)), own))

    def _add_root(self, given: Path, split: str | None) -> None:
        root = given
        for _ in range(_MOST_WRAPPERS):
            self.passed.append(root)
            names = _folders(root)
            if split is None and set(names) & set(self.classes or ()):
                break
            filled = self._filled(root, names)
            if _several_splits(filled) or split in filled or (len(filled) == 1 and _is_plain_split(filled[0])):
                self._add_splits(root, {name: root / name for name in filled}, split)
                return
            if len(filled) != 1 or not self._wraps(root / filled[0], len(names) == 1, self.strict):
                break
            root /= filled[0]
        self.unsplit = split is not None
        self.scopes.append(str(given))
        self.groups += self._groups(root)
        if split is None and names and _several_splits(inner := _folders(root / names[0])):  # cat/train and cat/test
            warn_of_joining(inner, str(given))

    def _add_splits(self, root: Path, folders: dict[str, Path], split: str | None) -> None:
        chosen = None if split is None else choose(split, folders, str(root))
        splits = {name: folder for name, folder in folders.items() if split_named(name) or name == chosen}
        inside = [self._filled(folder, _folders(folder)) for folder in splits.values()]
        known = {name for names in inside if len(names) > 1 for name in names} | set(self.classes or ())
        read = list(splits) if chosen is None else [chosen]
        kinds: dict[bool, str] = {}  # a split with labels, and one without
        for name, folder in splits.items():
            passed = [folder]
            while len(passed) < _MOST_WRAPPERS and len(filled := self._filled(folder, _folders(folder))) == 1:
                if filled[0] in known or not self._wraps(folder / filled[0], True, True):
                    break
                passed.append(folder := folder / filled[0])
            groups = self._groups(folder)
            self.more_classes.update(label for label, _, _ in groups if label is not None)
            if name in read:
                self.scopes.append(str(passed[0]))
                self.passed += passed
                self.groups += groups
                kinds.setdefault(groups[0].label is not None, name)
        if chosen is not None:
            return
        if len(kinds) > 1:
            problem = f"its split {quoted(kinds[True])} has class folders, but {quoted(kinds[False])} has none."
            if not self.metadata_files():
                raise DataError(f"{problem} Choose one, as with split={quoted(kinds[True])}.", path=str(root))
            self.groups = [group._replace(label=None) for group in self.groups]
        warn_of_joining(read, str(root))
        if others := sorted(folders.keys() - splits.keys()):
            way_out = f"Read one with split={quoted(others[0])}."
            warn(f"{root}: the folders {quoted(others, 200)} are named as no split, and are left out. {way_out}")

    def _groups(self, root: Path) -> list[Group]:
        names = _folders(root)
        if not any(self._holds(root / name) for name in names):
            return [Group.whole(None, root, self.wanted)]
        names = self._filled(root, names) if self.sides else names
        return [Group.whole(name, root / name, self.wanted) for name in names]

    def _filled(self, root: Path, names: list[str]) -> list[str]:
        """Those that hold rows. Where none can be anything but a class, they are not looked into."""
        if self.sides or any(split_named(name) or is_wrapper_name(root / name) for name in names):
            return [name for name in names if self._holds(root / name)]
        return names

    def _holds(self, folder: Path) -> bool:
        return next(walk(str(folder), self.wanted, (str(folder.parent.resolve()),)), None) is not None

    def _wraps(self, folder: Path, only: bool, strict: bool) -> bool:
        """Whether the one folder with rows is no class. With `only`, it has no empty ones beside it either."""
        evident = is_wrapper_name(folder) or _is_plain_split(folder.name) or (self.sides and not only)
        if any(not entry.is_dir() and self.wanted(entry.path) for entry in visible(str(folder))):
            return strict and evident
        return evident or (only and self._alone)


def _folders(root: Path) -> list[str]:
    return sorted(entry.name for entry in visible(str(root)) if entry.is_dir())


def _several_splits(names: list[str]) -> bool:
    """Folders of one split, such as "bullet_train" and "freight_train", are classes."""
    return are_splits(names) and len(find_splits([f"{name}/" for name in names])) > 1


def _is_plain_split(name: str) -> bool:
    return split_named(name) == name.lower().rstrip("-_ 0123456789")
