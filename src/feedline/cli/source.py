"""The paths and format options that the commands share, and going through every record that they name."""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

import feedline as fl
from feedline.cli.terminal import FORMAT_OPTIONS, flag
from feedline.columns.block import Columns
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.errors import DataError, printable, quoted
from feedline.formats.sources import chosen_format
from feedline.formats.splits import checked_split
from feedline.storage.remote.address import Address, is_url

NAMES = (
    "CSV",
    "JSONL",
    "Parquet",
    "Arrow",
    "Lines",
    "TFRecord",
    "Tar",
    "ImageFolder",
    "TextFolder",
    "Tokens",
    "Arrays",
    "Files",
    "COCO",
)
TYPES = {kind.__name__: kind for kind in (bytes, str, int, float, bool, object)}

PARAMETERS = (
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    click.option("--format", type=click.Choice(NAMES, case_sensitive=False), help="By default, by suffix or content."),
    click.option("--split", help="Such as train: the files or folders that are named for it."),
    click.option("--encoding", help="Of text, if it is not UTF-8."),
    click.option("--delimiter", help="Of a CSV file; \\t is a tab."),
    click.option("--quote", help="What wraps the cells of a CSV file; '' for nothing."),
    click.option("--decimal", help="The decimal mark of a CSV file."),
    click.option("--skip-rows", type=click.IntRange(0), help="Lines to pass over at the top of a CSV file."),
    click.option("--header/--no-header", default=None, help="Whether the first row of a CSV file holds the names."),
    click.option("--escape", help="What makes a quote plain text in a CSV file, such as a backslash."),
    click.option("--extra-cells", type=click.Choice(["raise", "ignore"]), help="For CSV rows longer than the header."),
    click.option("--date-format", help="How the dates of a CSV file are written, such as %d/%m/%Y."),
    click.option("--field", help="The key of a JSON file that holds its list of records."),
    click.option("--newline", help="What ends a line of plain text: \\n, \\r\\n or \\r; '' for any."),
    click.option("--partitions", is_flag=True, default=None, help="Make Parquet's folders such as year=2024 columns."),
    click.option("--column", multiple=True, metavar="NAME=SUFFIX[:TYPE]", help="Of a tar archive: label=cls:int."),
    click.option("--reader", metavar="MODULE:FUNCTION", help="Your own format: the function of a Reader."),
)
FOLDER_OPTIONS = (
    click.option("--images", help="The folder of the images that a COCO file describes."),
    click.option("--beside", multiple=True, metavar="NAME=PATTERN", help="A column from side files: caption=.txt."),
    click.option("--path", is_flag=True, default=None, help="Add the paths of an ImageFolder's files."),
    click.option("--sizes", is_flag=True, default=None, help="Add the heights and widths of an ImageFolder's files."),
)


@dataclass(frozen=True)
class SourceOptions:
    """The files that a command line names, and their format."""

    paths: str | list[str]
    format: Any
    options: dict[str, Any] | None  # those that were given; None if the format itself was not given either
    split: str | None = None

    @property
    def format_name(self) -> str:
        return type(self.format).__name__

    def read(self) -> fl.Dataset:
        return fl.read(self.paths, self._given, split=self.split)

    def stream(self) -> fl.Stream:
        return fl.stream(self.paths, self._given, split=self.split)

    def code(self) -> str:
        """The Python that reads it."""
        paths = _shown(self.paths) if isinstance(self.paths, str) else [_shown(path) for path in self.paths]
        options = ", ".join(f"{name}={_code(name, value)}" for name, value in (self.options or {}).items())
        format = "" if self.options is None else f", fl.{self.format_name}({options})"
        return f"fl.read({paths!r}{format}{'' if self.split is None else f', split={self.split!r}'})"

    @property
    def _given(self) -> Any:
        return None if self.options is None else self.format


def with_source(run: Callable[..., None], folders: bool = True) -> Callable[..., None]:
    """Give a command the paths and format options, which reach it as one `source`.

    Without `folders`, it lacks the options of the formats whose rows are files.
    """

    @wraps(run)
    def with_parameters(paths: tuple[str, ...], format: str | None, split: str | None, **arguments: Any) -> None:
        options = {name: value for name in FORMAT_OPTIONS if (value := arguments.pop(name)) is not None}
        if options.get("delimiter") == "\\t":
            options["delimiter"] = "\t"
        if "newline" in options:
            options["newline"] = options["newline"].replace("\\n", "\n").replace("\\r", "\r")
        options |= {name: True for name in ("path", "sizes") if arguments.pop(name, None)}
        if beside := _pairs("beside", arguments.pop("beside", ())):
            options["beside"] = beside
        if options.keys() & {"beside", "path", "sizes"}:
            format = format or "ImageFolder"
        if columns := _pairs("column", arguments.pop("column")):
            options["columns"] = {name: _typed(*text.partition(":")[::2]) for name, text in columns.items()}
        if (images := arguments.pop("images", None)) is not None:
            format, options["images"] = format or "COCO", images
        if (reader := arguments.pop("reader")) is not None:
            format, options["fn"] = format or "Reader", _function(reader)
        if format == "COCO" and not folders:
            raise click.UsageError("this command is not for COCO, whose rows are counted when it is listed.")
        run(source=_source(paths[0] if len(paths) == 1 else list(paths), format, options, split), **arguments)

    for parameter in reversed((*PARAMETERS, *(FOLDER_OPTIONS if folders else ()))):
        with_parameters = parameter(with_parameters)
    return with_parameters


def _shown(path: str) -> str:
    return Address.parse(path, None).name if is_url(path) else path  # without credentials


def _code(name: str, value: Any) -> str:
    if name == "fn":
        return f"{value.__module__}.{getattr(value, '__qualname__', 'fn')}"
    return (
        re.sub(r"<class '(\w+)'>", r"\1", repr(value))
        if name == "columns"
        else repr(_shown(value) if name == "images" else value)
    )


def _pairs(option: str, given: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in given if "=" not in text]:
        raise click.UsageError(f'--{option} takes a name, "=" and a suffix, not {quoted(wrong[0])}.')
    return dict(text.split("=", 1) for text in given)


def _typed(suffixes: str, kind: str) -> Any:
    return (suffixes, TYPES.get(kind, kind)) if kind else suffixes


def _function(name: str) -> Any:
    sys.path.append(str(Path.cwd()))  # where `python -m` would look too
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.UsageError(printable(f"--reader takes module:function, but: {error}")) from None


def _source(paths: str | list[str], name: str | None, options: dict[str, Any], split: str | None) -> SourceOptions:
    try:
        checked_split(split)
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    kind: Any = type(chosen_format(paths, split)) if name is None else getattr(fl, name)
    known = {field.name for field in fields(kind)} - (set() if kind is fl.Tar else {"columns"})
    if foreign := options.keys() - known:
        option = {"fn": "reader", "columns": "column"}.get(min(foreign), min(foreign))
        raise click.UsageError(f"{flag(option)} does not apply to {kind.__name__}. See --format.")
    if kind is fl.COCO and "images" not in options:
        raise click.UsageError("COCO needs --images, the folder of its images.")
    try:
        return SourceOptions(paths, kind(**options), options if options or name else None, split)
    except (ValueError, TypeError) as error:
        raise click.UsageError(printable(str(error))) from None


def good_blocks(dataset: Dataset, label: str, bad: Callable[[DataError], None]) -> Iterator[Columns]:
    """All the rows but the bad records, whose errors go to `bad`."""
    return scanning.scan(dataset, label, lambda request: dataset._fetch(request).to_columns(), skip=bad)
