"""The small commands: `feedline head`, `verify`, `convert` and `cache`."""

import re
import warnings
from decimal import Decimal

import click
from rich.filesize import decimal

from feedline.cli.images import check_rows
from feedline.cli.source import SourceOptions, with_source
from feedline.cli.terminal import command, count, error_json, say, show_json, show_table
from feedline.columns.layout import Name, cells
from feedline.data.dataset import Dataset
from feedline.data.preview import shown
from feedline.errors import DataError, quoted
from feedline.executors.executor import KINDS
from feedline.formats.layouts.side_files import named_as_image
from feedline.formats.writing.target import Target
from feedline.formats.writing.write import write_to
from feedline.storage.publish import cache_folder, discard
from feedline.storage.trimming import entries, trim

SIDE_BY_SIDE = 100  # characters; in wider rows, each column gets a line of its own


@command
@with_source
@click.option("-n", "--rows", "most", type=click.IntRange(1), default=5, show_default=True, help="How many rows.")
def head(source: SourceOptions, most: int, as_json: bool) -> None:
    """Show the first rows, without reading the rest."""
    rows = [cells(row) for row in source.stream().limit(most)]
    if as_json:
        show_json(rows)
        return
    if not rows:
        say("There are no rows.")
        return
    header = [shown(name) for name in rows[0]]
    lines = [[shown(value) for value in row.values()] for row in rows]
    if sum(max(map(len, column)) + 2 for column in zip(header, *lines, strict=True)) <= SIDE_BY_SIDE:
        show_table(header, lines)
        return
    numbered = (
        ("" if place else str(row), *cell)
        for row, line in enumerate(lines)
        for place, cell in enumerate(zip(header, line, strict=True))
    )
    show_table(("row", "column", "value"), numbered)


@command
@with_source
def verify(source: SourceOptions, as_json: bool) -> None:
    """Read every record, and list the bad ones.

    Images are decoded too, also from lists, Hugging Face's structs and columns of paths. The exit status is 1 if any
    record is bad. A column with a missing integer, boolean or list of numbers gets a warning: a batch refuses those
    until fill_missing or cast deals with them.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* records (is|are) bad")
        dataset = source.read()
    bad: list[DataError] = []
    check_rows(dataset, _image_names(source, dataset), bad.append)
    if as_json:
        show_json({"rows": len(dataset), "errors": [error_json(error) for error in bad]})
    else:
        for error in bad:
            say(str(error))
        say(f"{count(len(dataset), 'record')}, {f'{len(bad):,} bad' if bad else 'all good'}.")
    if bad:
        raise click.exceptions.Exit(1)


def _image_names(source: SourceOptions, dataset: Dataset) -> list[Name]:
    """The columns that hold images by their format, even if no row of a sample does."""
    if source.format_name == "Tar":
        suffixes = source.format.columns or {name: name for name in dataset.columns}
        return [name for name, own in suffixes.items() if isinstance(own, str) and named_as_image(own.split(";")[0])]
    return ["image"] if source.format_name in ("ImageFolder", "COCO") and "image" in dataset.columns else []


@command
@with_source
@click.argument("target", type=click.Path(dir_okay=False))
@click.option("--shards", type=click.IntRange(1), default=1, show_default=True, help="How many files to make.")
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
@click.option("--workers", type=click.IntRange(0), help="How many workers decode the rows, or make the shards.")
@click.option("--executor", type=click.Choice(KINDS), help="What the workers are. By default, threads.")
@click.option(
    "--shard-by",
    type=click.Choice(["rows", "files"]),
    default="rows",
    show_default=True,
    help="With files, each worker streams its own part of PATH into a shard, and a restart keeps the finished ones.",
)
def convert(
    source: SourceOptions,
    target: str,
    shards: int,
    overwrite: bool,
    workers: int | None,
    executor: str | None,
    shard_by: str,
    as_json: bool,
) -> None:
    """Save the rows in another format.

    TARGET is a path or URL that ends in .parquet, .arrow, .jsonl or .tfrecord; a further .gz, .zst, .bz2 or .xz
    compresses it. One that ends in .bin takes a column of token ids, and gets Megatron's .idx beside it. The format
    options describe PATH. Nothing is written unless every row is.
    """
    wanted = Target.of(target, None, shards, {})
    destination = wanted.destination
    for name in wanted.files:
        if name in destination.entries and not overwrite:
            raise FileExistsError(f"{destination.shown(name)} exists. Give --overwrite to replace it.")
    rows = write_to(
        wanted, source.stream() if shard_by == "files" else source.read(), workers, executor or "auto", shard_by
    )
    files = [destination.shown(name) for name in wanted.files]
    if as_json:
        show_json({"rows": rows, "files": files})
    else:
        others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        say(f"Wrote {count(rows, 'row')} to {files[0]}{others}.")


def _size(text: str) -> int:
    """The bytes that a text such as 500MB or 1.5GiB stands for."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())):
        raise ValueError(f"expected a size such as 500MB, 20GB or 1.5TiB, not {quoted(text)}.")
    number, prefix, binary = match.groups()
    unit: int = (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    return int(Decimal(number) * unit)


@command
@click.option("--clear", is_flag=True, help="Delete them. They are built again when they are needed.")
@click.option("--trim", "most", type=_size, metavar="SIZE", help="Delete the least recently used, down to SIZE: 20GB.")
def cache(clear: bool, most: int | None, as_json: bool) -> None:
    """Show the cache folder and its size, trim it, or clear it.

    It holds indexes, converted files and copies of remote ones. Trimming spares those that a process has open, and
    always deletes what killed jobs left half-written.
    The environment variable FEEDLINE_CACHE chooses the folder. Downloaded text corpora, in its folder "datasets", are
    neither counted nor deleted.
    """
    if clear and most is not None:
        raise click.UsageError("give --clear or --trim, not both. --trim 0 deletes all that no process has open.")
    folder = cache_folder()
    before = entries(folder)
    if clear:
        for path in before:
            discard(path)
    elif most is not None:
        trim(folder, most)
    left = entries(folder) if clear or most is not None else before
    size, freed = left.total(), (before - left).total()
    if as_json:
        show_json({"folder": str(folder), "entries": len(left), "bytes": size, "freed_bytes": freed})
        return
    say(f"{folder}: {count(len(left), 'item')}, {decimal(size)}")
    if clear:
        say(f"Freed {decimal(freed)}." + (" What is left is being built by a running job." if left else ""))
    elif most is not None:
        reason = " What is left is open in a running job, or cannot be deleted by this user."
        say(f"Freed {decimal(freed)}.{reason if size > most else ''}")
