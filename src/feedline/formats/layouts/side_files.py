"""Telling the data from what lies beside it, by the files' names: notes, a tool's leftovers, and pictures or sounds."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence

from feedline.errors import DataError, printable, quoted, warn
from feedline.formats.splits import split_named
from feedline.storage.file import data_suffix, of_format
from feedline.storage.placeholders import STAND_IN_ENDINGS, stands_for
from feedline.storage.tree import Tree
from feedline.storage.zip import is_zip_name

_TOOLS_FOLDER = re.compile(r"(^|/)(_delta_log|_temporary|_spark_metadata|__MACOSX|__pycache__)/")
_LEFTOVER = re.compile(
    r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow|.*(\.(crc|md5|sha1|sha256)|~|_\$folder\$|:Zone\.Identifier)"
    r"|dataset_(infos?|dict)\.json|dataset-metadata\.json|(MD5|SHA\d+)SUMS"
)
# Data may have such a name too.
_NOTE = re.compile(
    r"(.*[-_.])?(stats|statistics|summary|metadata|meta|info|config|manifest|schema|index|features|sizes)\.json"
    r"|(state|datapackage|croissant|args|params)\.json"
    r"|((readme|licen[cs]e)[-_. ].*|.*\.labels|citation|changelog|notice|copying"
    r"|authors|requirements|notes|checksums?|md5sums?)\.txt",
    re.IGNORECASE,
)
_CHECKPOINT = re.compile(r"(^|/)checkpoint-\d+/")
_PART = re.compile(r"part-([mr]-)?\d+[^.]*(\.(gz|bz2|zst|xz))?|\d{6}_\d+")  # as Spark, Hadoop and Hive name them
_PICTURES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "ppm", "pgm", "pbm"}
_PICTURES |= {"avif", "heic", "heif", "jp2"}
_SOUNDS = re.compile(r"wav|flac|mp3|ogg|opus|m4a|aac|sph|aiff?|mp4|avi|mov|mkv|webm")
_FIGURES = re.compile(r"(^|/)(assets|docs?|figs?|figures|plots)/", re.IGNORECASE)
_DOCUMENTS = (".md", ".rst", ".pdf", ".html", ".py", ".ipynb", ".sh", ".yaml", ".yml", ".log")
_MANY = 3
_CLASS_FILES, _CLASS_FILE_BYTES = 20, 1 << 14  # a class of texts has at least so many files, most of them no larger


def base(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def without_leftovers(tree: Tree) -> list[str]:
    """Its paths, but for what tools leave behind. A pattern that asks for such files gets them."""
    asked = tree.pattern or ""
    if tree.paths == [asked] or asked.endswith(STAND_IN_ENDINGS) or base(asked).startswith("cache"):
        return tree.paths
    paths = tree.paths if _TOOLS_FOLDER.search(asked) else [p for p in tree.paths if not _TOOLS_FOLDER.search(p)]
    # Where there is nothing else, they are what was meant.
    return [path for path in paths if not _LEFTOVER.fullmatch(base(path))] or paths or tree.paths


def without_stand_ins(tree: Tree, paths: list[str], suffixes: Collection[str]) -> list[str]:
    """Without placeholders and unfinished downloads. It says so where the data that one stands for is absent."""
    if tree.paths == [tree.pattern] or (tree.pattern or "").endswith(STAND_IN_ENDINGS):
        return paths
    stand_ins = {path: found for path in paths if path.endswith(STAND_IN_ENDINGS) and (found := stands_for(base(path)))}
    if not stand_ins:
        return paths
    paths = [path for path in paths if path not in stand_ins]
    present = {*paths, *(path[: slash.start()] for path in paths for slash in re.finditer("/", path))}
    for path, (name, problem) in stand_ins.items():
        wanted = path.removesuffix(base(path)) + name
        if wanted in present and not path.endswith(".aria2"):  # aria2 writes into the file itself
            continue
        if all(path.endswith(_DOCUMENTS) for path in paths):
            raise DataError(problem, path=shown(tree, wanted))
        if data_suffix(name) in (*suffixes, "", ".zip") or not suffixes:
            warn(f"{shown(tree, wanted)}: its rows may be missing, since {problem}")
            break
    return paths


def shown(tree: Tree, path: str) -> str:
    return printable(f"{tree.root.rstrip('/')}/{path}" if tree.root else path)


def data_among(paths: list[str], suffixes: Collection[str]) -> list[str]:
    """Of a folder's files, those of the formats with these suffixes. Notes count only where nothing else does."""
    notes = {path for path in paths if _is_note(path)}
    others = [path for path in paths if path not in notes]
    if chosen := of_format(others, suffixes):
        kinds = set(map(data_suffix, chosen)) if notes else ()
        alike = {path for path in notes if data_suffix(path) in kinds}
        kept = {*chosen, *alike}
        return [path for path in paths if path in kept]
    zips = [path for path in others if is_zip_name(path)]
    if zips and all(is_zip_name(path) or path.endswith(_DOCUMENTS) for path in others):
        return zips
    if any(_PART.fullmatch(base(path)) for path in others):
        return [path for path in others if not (path.endswith(_DOCUMENTS) or is_zip_name(path) or _is_media(path))]
    return of_format(paths, suffixes) or [path for path in paths if not is_zip_name(path)]


def without_notes(paths: list[str]) -> list[str]:
    """Of the files that a bare "*" has matched, without the notes that are of another format than the rest."""
    kinds = {data_suffix(path) for path in paths if not _is_note(path)}
    return [path for path in paths if data_suffix(path) in kinds] or paths


def _is_note(path: str) -> bool:
    return path.endswith((".json", ".txt", ".TXT")) and bool(_NOTE.fullmatch(base(path)) or _CHECKPOINT.search(path))


def unopened_zips(paths: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """The zips among `paths` that have not been unpacked beside themselves, as far as names tell."""
    zips = [path for path in paths if is_zip_name(path)]
    stems = {part.partition(".")[0] for path in chosen for part in path.split("/")} if zips else ()
    return [path for path in zips if base(path).partition(".")[0] not in stems]


def warn_of_doubts(tree: Tree, paths: list[str], chosen: list[str], suffixes: Collection[str], guessed: bool) -> None:
    """Where names leave it open whether `chosen` are the data of a folder. `guessed` means that no format was given."""
    taken = set(chosen)
    left, notes = [path for path in paths if path not in taken], list(filter(_is_note, chosen))
    if notes and len(notes) < len(chosen):
        example = next(path for path in chosen if not _is_note(path))
        warn(
            f"{shown(tree, notes[0])} is read as data, though it is named like a note. If it is one, name the data's "
            f"files with a list or a glob, as in fl.read([{quoted(shown(tree, example), 300)}, ...])."
        )
    read = f"{printable(tree.root)}: {quoted(chosen[0], 100)}{' and the like are' if len(chosen) > 1 else ' is'} read"
    evident = len(notes) < len(chosen) and data_suffix(chosen[0]) in suffixes
    zips = [path for path in unopened_zips(left, chosen) if data_suffix(path[:-4]) in suffixes or not evident]
    only_notes = len(notes) == len(chosen)
    unknown = [path for path in left if _PART.fullmatch(base(path)) or (only_notes and not path.endswith(_DOCUMENTS))]
    if guessed and (found := media_call(tree, left, chosen)):
        warn(f"{read}, but not its {found[0]}. For those, call {found[1]}. To be rid of this warning, give format=.")
    elif missed := zips or (unknown if guessed else []):
        warn(
            f"{read}, but not {quoted(missed[0], 100)}. For that, call fl.read({quoted(shown(tree, missed[0]), 300)})."
        )


def warn_of_classes(tree: Tree, chosen: Sequence[str]) -> None:
    """Where many short texts in several folders are read as lines, though each may be a row of its folder's class."""
    texts = [path for path in chosen if path.endswith(".txt")]
    counts = Counter(base(path.rpartition("/")[0]) for path in texts)
    names = sorted(name for name, count in counts.items() if count >= _CLASS_FILES and name and not split_named(name))
    if len(names) < 2:
        return
    sample = tree.files(texts[:: len(texts) // _CLASS_FILES])
    if 2 * sum(file.size <= _CLASS_FILE_BYTES for file in sample) > len(sample):
        warn(
            f"{printable(tree.root)}: each line of its texts is a row, with no label. If the folders "
            f"{quoted(names, 100)} are classes, give format=fl.TextFolder(). Or confirm it with format=fl.Lines()."
        )


def media_call(tree: Tree, left: Sequence[str], chosen: Sequence[str]) -> tuple[str, str] | None:
    """If many of those that are `left` out are pictures or sounds: how many of what, and the call that reads them."""
    endings = Counter(path.rpartition(".")[2] for path in left if not _FIGURES.search(path))
    media = [ending for ending, _ in endings.most_common() if _is_media(ending)]
    if not media:
        return None
    count, ending = sum(map(endings.__getitem__, media)), media[0]
    stems = {path.rpartition(".")[0] for path in left if path.rpartition(".")[2] in media}
    paired = 2 * sum(path.endswith(".txt") and path[:-4] in stems for path in chosen) > len(chosen)
    if chosen and not paired and (count < _MANY or 2 * count < len(chosen)):
        return None
    format = "ImageFolder" if named_as_image(ending) else "Files"
    options = 'beside={"text": ".txt"}' if paired else ""
    paths = [path for path in left if path.rpartition(".")[2] in media and not _FIGURES.search(path)]
    source = glob_for(tree, paths, f".{ending}")
    if format == "ImageFolder":
        source = shown(tree, posixpath.commonpath([path.rpartition("/")[0] for path in paths])).rstrip("/")
    return f"{count:,} .{ending} and like files", f"fl.read({quoted(source, 300)}, fl.{format}({options}))"


def glob_for(tree: Tree, paths: Sequence[str], ending: str) -> str:
    """A glob for these of its paths, which have that ending."""
    folders = {path.rpartition("/")[0] for path in paths}
    return shown(tree, f"{folders.pop() if len(folders) == 1 else '**'}/*{ending}".lstrip("/"))


def named_as_image(path: str) -> bool:
    return path.rpartition(".")[2].lower() in _PICTURES


def _is_media(path: str) -> bool:
    """It may also be a bare ending, such as "wav"."""
    ending = path.rpartition(".")[2].lower()
    return ending in _PICTURES or bool(_SOUNDS.fullmatch(ending))


def mostly_media(paths: Sequence[str]) -> bool:
    return 2 * sum(map(_is_media, paths)) > len(paths)


def mostly_pictures(paths: Sequence[str]) -> bool:
    return 2 * sum(map(named_as_image, paths)) > len(paths)
