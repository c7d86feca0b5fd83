"""The paths and format options that the commands share, and going through every record that they name."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import wraps
from typing import Any

import click

import feedline as fl
from feedline.cli.terminal import FORMAT_OPTIONS, flag
from feedline.columns.block import Columns
from feedline.columns.layout import Name
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.errors import DataError, printable
from feedline.formats.folders.format import IMAGE_BYTES
from feedline.formats.sources import chosen_format
from feedline.storage.remote.address import Address, is_url

NAMES = ("CSV", "JSONL", "Parquet", "Arrow", "Lines", "TFRecord", "Tar", "ImageFolder", "TextFolder", "Tokens")
SAMPLED_ROWS = 32

PARAMETERS = (
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    click.option("--format", type=click.Choice(NAMES, case_sensitive=False), help="By default, by suffix or content."),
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
)


@dataclass(frozen=True)
class SourceOptions:
    """The files that a command line names, and their format."""

    paths: str | list[str]
    format: Any
    options: dict[str, Any] | None  # those that were given; None if the format itself was not given either

    @property
    def format_name(self) -> str:
        return type(self.format).__name__

    def read(self) -> fl.Dataset:
        return fl.read(self.paths, self._given)

    def stream(self) -> fl.Stream:
        return fl.stream(self.paths, self._given)

    def code(self) -> str:
        """The Python that reads it."""
        paths = _shown(self.paths) if isinstance(self.paths, str) else [_shown(path) for path in self.paths]
        options = ", ".join(f"{name}={value!r}" for name, value in (self.options or {}).items())
        return f"fl.read({paths!r}{'' if self.options is None else f', fl.{self.format_name}({options})'})"

    @property
    def _given(self) -> Any:
        return None if self.options is None else self.format


def with_source(run: Callable[..., None]) -> Callable[..., None]:
    """Give a command the paths and format options, which reach it as one `source`."""

    @wraps(run)
    def with_parameters(paths: tuple[str, ...], format: str | None, **arguments: Any) -> None:
        options = {name: value for name in FORMAT_OPTIONS if (value := arguments.pop(name)) is not None}
        if options.get("delimiter") == "\\t":
            options["delimiter"] = "\t"
        if "newline" in options:
            options["newline"] = options["newline"].replace("\\n", "\n").replace("\\r", "\r")
        run(source=_source(paths[0] if len(paths) == 1 else list(paths), format, options), **arguments)

    for parameter in reversed(PARAMETERS):
        with_parameters = parameter(with_parameters)
    return with_parameters


def _shown(path: str) -> str:
    return Address.parse(path, None).name if is_url(path) else path  # without credentials


def _source(paths: str | list[str], name: str | None, options: dict[str, Any]) -> SourceOptions:
    format: Any = chosen_format(paths) if name is None else getattr(fl, name)()
    if foreign := options.keys() - {field.name for field in fields(format)}:
        raise click.UsageError(f"{flag(min(foreign))} does not apply to {type(format).__name__}. See --format.")
    try:
        return SourceOptions(paths, replace(format, **options), options if options or name else None)
    except (ValueError, TypeError) as error:
        raise click.UsageError(printable(str(error))) from None


def good_blocks(dataset: Dataset, label: str, bad: Callable[[DataError], None]) -> Iterator[Columns]:
    """All the rows but the bad records, whose errors go to `bad`."""
    return scanning.scan(dataset, label, lambda request: dataset._fetch(request).to_columns(), skip=bad)


def image_columns(dataset: Dataset) -> list[Name]:
    """The columns in which most of the first rows begin as an image file does."""
    images: Counter[Name] = Counter()
    rows = [row for block in good_blocks(dataset[:SAMPLED_ROWS], "", lambda _: None) for row in block.to_rows()]
    for row in rows:
        images.update(name for name, value in row.items() if isinstance(value, bytes) and IMAGE_BYTES.match(value))
    return [name for name, count in images.items() if 2 * count > len(rows)]
