"""`read` and `stream`: from paths to rows."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from feedline import arguments
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest, spelled
from feedline.data.scanning import without_bad_records
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.pieces import Pieces, counted_pieces
from feedline.data.streams.sources import DatasetStream
from feedline.data.traits import Traits
from feedline.data.wanted import Wanted
from feedline.errors import DataError, quoted
from feedline.executors.cores import default_threads
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.decoded import Decoded, Fingerprint
from feedline.formats.detect import BY_SUFFIX, detect
from feedline.formats.folders.coco import COCO
from feedline.formats.folders.format import FolderFormat, ImageFolder, holds_images
from feedline.formats.format import Format, Opener, report, skipping
from feedline.formats.interleave import MOST_OPEN, Interleave
from feedline.formats.layouts.choose import data_files, warn_of_page, without_empty
from feedline.formats.layouts.local import local_files, local_folders, zips_images
from feedline.formats.layouts.partitions import warn_of_lost_partitions
from feedline.formats.pieces.cutter import Cutter
from feedline.formats.pieces.files import FilePieces, cutter_of
from feedline.formats.pieces.manifest import Location, located
from feedline.formats.reader import Reader
from feedline.formats.splits import checked_split
from feedline.plan.permutation import Purpose, derive, permutation
from feedline.storage.file import File, data_suffix, sampled
from feedline.storage.paths import PathSpec, items_of
from feedline.storage.publish import opening
from feedline.storage.remote.address import checked_options
from feedline.storage.remote.remembering import remembering

_NEEDED: dict[Any, str] = {COCO: "images", Reader: "fn"}  # the formats that need an argument


def read(
    source: PathSpec,
    format: Format | FolderFormat | COCO | None = None,
    *,
    split: str | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    r"""The rows of some files, by index.

    It goes through the files once, so that the types hold for every row. Small data is then held in memory, on Linux
    once for all of a machine's ranks. Large text files are indexed where they lie, and large Parquet, Arrow or
    compressed ones are converted into the cache folder. Remote files are downloaded there first.

    Args:
        source: A path, a glob, a folder, a zip, a URL, or a list of them. Braces are expanded, as in "a-{00..15}.tar".
        format: Such as `CSV(delimiter=";")`. By default the suffix chooses it, or else the content.
        split: Such as "train": the files or folders that are named for it. "validation", "valid", "val" and "dev" are
            one, and an exact name wins. Without it, a folder's splits are joined, with a warning.
        on_error: With "raise", a bad record raises when it is fetched. "skip" leaves such records out, with one
            warning, and lists them in `skipped`; finding them in large text files or in folders takes one more pass.
        storage_options: For the fsspec driver of a URL, such as `{"anon": True}`.

    >>> import pathlib, feedline as fl
    >>> _ = pathlib.Path("train.csv").write_text("text,label\ngood,1\nbad,0\n")
    >>> fl.read("train.csv")
    Dataset(2 rows; text: str, label: int64)
    """
    options, split = checked_options(storage_options), checked_split(split)
    if not arguments.skips(on_error):
        return _read(source, format, split, options)
    with skipping():
        dataset = _read(source, format, split, options)
    known_sound = isinstance(dataset, Decoded) and not dataset._faults
    return dataset if known_sound else without_bad_records(dataset)


@opening()
@remembering()
def _read(
    source: PathSpec, format: Format | FolderFormat | COCO | None, split: str | None, options: Mapping[str, Any]
) -> Dataset:
    if format is None and _holds_images(source, split, options):
        format = ImageFolder()
    if isinstance(format, FolderFormat):
        return format._dataset(
            [path for item in items_of(source) for path in local_folders(item, options, format._side_folders, split)],
            split,
        )
    if isinstance(format, COCO):
        annotations = data_files(source, {".json": COCO}, False, split, options).files
        return format._dataset(annotations, local_folders(items_of(format.images)[0], options, split=split))
    files, format = _listed(source, format, split, options)
    files = local_files(files)
    if format is None:
        warn_of_page(files[0])
    format = format or detect(files)
    dataset = format._read(files)
    warn_of_lost_partitions(files, format, lambda: dataset.columns)
    return dataset


def stream(
    source: PathSpec,
    format: Format | FolderFormat | COCO | None = None,
    *,
    split: str | None = None,
    index: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Stream:
    r"""The rows of some files, as they arrive: in constant memory, with nothing written.

    The files are listed now, and opened when the stream is iterated. The types come from the first rows.

    Args:
        source: A path, a glob, a folder, a zip, a URL, or a list of them. Braces are expanded, as in "a-{00..15}.tar".
        format: Such as `JSONL(columns=["text"])`. By default the suffix chooses it, or else the content.
        split: Such as "train", as for `read`.
        index: The path or URL of the manifest that `feedline index --output` wrote, if it is not `_feedline` beside the
            files. Only a loader with `shard_by="files"` reads it.
        storage_options: For the fsspec driver of a URL, such as `{"anon": True}`.

    >>> import pathlib, feedline as fl
    >>> _ = pathlib.Path("train.jsonl").write_text('{"x": 1}\n{"x": 2.5}\n')
    >>> list(fl.stream("train.jsonl"))
    [{'x': 1.0}, {'x': 2.5}]
    """
    options, split = checked_options(storage_options), checked_split(split)
    with remembering():
        if isinstance(format, FolderFormat | COCO) or (format is None and _holds_images(source, split, options)):
            if index is not None:
                raise ValueError("a folder's rows are counted by listing it, so it has no manifest. Leave index out.")
            return DatasetStream(read(source, format, split=split, storage_options=options))
        files, format = _listed(source, format, split, options)
    rows = FileStream(files, format, None if index is None else located(index, options))
    with suppress(DataError, OSError):  # the pass that reads that file will raise it
        warn_of_lost_partitions(files, format, lambda: rows.columns)
    return rows


def chosen_format(source: PathSpec, split: str | None = None) -> Format | FolderFormat:
    """What `read` and `stream` take the source for, when they are given no format."""
    if _holds_images(source, split, {}):
        return ImageFolder()
    with warnings.catch_warnings():  # reading the source gives them
        warnings.simplefilter("ignore")
        return detect(_listed(source, None, split, {})[0])


def _holds_images(source: PathSpec, split: str | None, options: Mapping[str, Any]) -> bool:
    """A folder's metadata file was always read as a table, and still is, unless a split of the images is asked for."""
    return zips_images(source, BY_SUFFIX, options) or holds_images(source, BY_SUFFIX, options, split is not None)


class FileStream(Stream):
    def __init__(self, files: Sequence[File], format: Format | None, index: Location | None = None) -> None:
        self._files, self._format, self._index = files, format, index
        self._sampled: tuple[list[File], Opener] | None = None
        self._digests: dict[bool, str] = {}  # of its pieces, counted or not

    def __reduce__(self) -> tuple[Any, ...]:
        return self._made_again(self._files, self._format, *filter(None, [self._index]))

    @cached_property
    def _seeks(self) -> bool:
        try:
            files = [file.refreshed() for file in sampled(self._files)]
            return all(map((self._format or detect(files))._seeks, files))
        except (DataError, OSError):  # the pass that reads that file will raise it
            return False

    @cached_property
    def _traits(self) -> Traits:  # type: ignore[override]
        """Only Parquet's and Arrow's files say anything, and so only the first of those is opened."""
        if format := _columnar(self._files, self._format):
            with suppress(DataError, OSError):  # the pass that reads that file will raise it
                return format._traits([self._files[0].refreshed()])
        return Traits()

    def _open(self, run: Run, state: Any | None) -> Cursor:
        files, known = self._current(), self._sampled
        if known is None or known[0] != files:
            if self._format is None:
                warn_of_page(files[0])
            known = self._sampled = files, (self._format or detect(files))._opener(files)
            report(known[1].warnings)
        in_turn = not run.shuffle or len(files) == 1
        opener = known[1].narrowed(run.wanted, in_turn and run.threads)
        if in_turn:
            return Interleave(opener, range(len(files)), 1, 0, state, run)
        order = permutation(len(files), derive(run.seed, run.epoch, Purpose.FILES)).tolist()
        return Interleave(opener, order, MOST_OPEN, default_threads() if run.threads else 0, state, run)

    def _pieces(self, counted: bool, wanted: Wanted | None) -> Pieces:
        """The files as they were listed, cut for `shard_by="files"`. `wanted` is as in `Run`."""
        if self._format is None:
            warn_of_page(self._files[0])
        pieces = FilePieces(self._cutter(wanted), counted, self._index)
        self._digests[counted] = pieces.digest
        return pieces

    def _cutter(self, wanted: Wanted | None = None) -> Cutter:
        return cutter_of(self._format or detect(self._files), self._files, wanted)

    def _identity(self) -> Identity:
        if (counted := counted_pieces.get()) is not None:
            return Identity(self._digests.get(counted) or self._pieces(counted, None).digest)
        files = self._current()
        return Identity(Fingerprint.of(self._format or detect(files), files).content)

    def _signature(self) -> str:
        files = self._current()
        return digest(Fingerprint.of(self._format or detect(files), files).exact, *map(spelled, files))

    def _amount(self) -> str:
        files = self._files
        return f"{len(files):,} file{'s' * (len(files) > 1)} of {sum(file.size for file in files):,} bytes"

    def _describe(self) -> str:
        more = f" and {len(self._files) - 1:,} more" if len(self._files) > 1 else ""
        return quoted(self._files[0].name, 200) + more

    def _current(self) -> list[File]:
        """The files as they are now: they may be rewritten between two passes, though not during one."""
        return [file.refreshed() for file in self._files]


def _listed(
    source: PathSpec, format: object, split: str | None, options: Mapping[str, Any]
) -> tuple[list[File], Format | None]:
    """The data files, and the format with what their folders tell of it."""
    if format is not None and not isinstance(format, Format):
        known = isinstance(format, type) and issubclass(format, Format | FolderFormat | COCO)
        hint = f"{format.__name__}({_NEEDED.get(format, '')})" if known else "CSV() or JSONL()"  # type: ignore[attr-defined]
        raise TypeError(f"format must be a format object such as {hint}, not {quoted(format)}")
    formats = BY_SUFFIX if format is None else dict.fromkeys(format._suffixes, type(format))
    chosen = data_files(source, formats, format is None, split, options)
    if _columnar(chosen.files, format):
        chosen = without_empty(chosen)
    return chosen.files, format._for(chosen.files, chosen.below) if isinstance(format, Parquet) else format


def _columnar(files: Sequence[File], format: Format | None) -> ColumnarFormat | None:
    """Their format, if it is given or named as Parquet or Arrow. No file is opened."""
    kind = BY_SUFFIX.get(data_suffix(files[0].name))
    format = format or (kind() if kind else None)
    return format if isinstance(format, ColumnarFormat) else None
