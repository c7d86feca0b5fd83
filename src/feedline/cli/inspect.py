"""`feedline inspect`."""

from typing import Any

import click
import numpy as np

from feedline.cli import plot
from feedline.cli.records import good_blocks, image_columns
from feedline.cli.source import Source, with_source
from feedline.cli.summary import Summary
from feedline.cli.terminal import command, count, say, show_json, show_table
from feedline.data.dataset import Dataset
from feedline.data.preview import shown
from feedline.errors import DataError

BAR = 40
SHOWN_LABELS = 10
SEQUENCE = 8  # a median of fewer words is a name or a code, which nobody pads


@command
@with_source
@click.option("--batch-size", type=click.IntRange(1), default=32, show_default=True, help="For the share of padding.")
@click.option("--sample", type=click.IntRange(1), help="Look at only this many rows, evenly spread.")
@click.option("--plot", "picture", type=click.Path(dir_okay=False), help="Draw the histograms, or some images, here.")
def inspect(source: Source, batch_size: int, sample: int | None, picture: str | None, as_json: bool) -> None:
    """Show the columns, their types, gaps, labels and lengths.

    A blank text counts as missing. Text is measured in words.
    """
    dataset = source.read()
    rows = len(dataset)
    if sample is not None and sample < rows:
        dataset = dataset.select(np.linspace(0, rows - 1, sample).astype(np.int64))
    bad: list[DataError] = []
    summaries = {name: Summary.of(column) for name, column in dataset._sample().data.items()}
    for block in good_blocks(dataset, "inspecting", bad.append):
        for name, summary in summaries.items():
            summary.add(block[name])
    columns = {name: summary.report(dataset.classes.get(name), batch_size) for name, summary in summaries.items()}
    report = {
        "format": source.format_name,
        "rows": rows,
        "inspected_rows": len(dataset),
        "bad_records": len(bad),
        "batch_size": batch_size,
        "columns": columns,
        "python": source.code(),
    }
    if not as_json:
        _show(report)
    if picture is not None:
        _draw(dataset, columns, picture)
    if as_json:  # last, since an error is JSON too, and two would be none
        show_json(report)


def _draw(dataset: Dataset, columns: dict[Any, dict[str, Any]], path: str) -> None:
    if images := image_columns(dataset):
        labels = [name for name, column in columns.items() if "labels" in column]
        plot.images(dataset, images[0], "label" if "label" in columns else next(iter(labels), None), path)
    else:
        plot.histograms({name: column for name, column in columns.items() if _charted(column)}, path)


def _charted(column: dict[str, Any]) -> bool:
    lengths = column.get("lengths")
    return "labels" in column or bool(lengths and (lengths["unit"] != "words" or lengths["median"] >= SEQUENCE))


def _show(report: dict[str, Any]) -> None:
    columns = report["columns"]
    say(f"{report['format']}: {count(report['rows'], 'row')}, {count(len(columns), 'column')}")
    if report["inspected_rows"] < report["rows"]:
        say(f"What follows is from {count(report['inspected_rows'], 'row')}.")
    if report["bad_records"]:
        say(f"Left out: {count(report['bad_records'], 'bad record')}, which `feedline verify` lists.")
    say()
    rows = [
        (shown(name), c["type"], f"{c['missing']:,}" if c["missing"] else "", _values(c)) for name, c in columns.items()
    ]
    show_table(("column", "type", "missing", "values"), rows)
    for name, column in columns.items():
        if "lengths" in column and _charted(column):
            say()
            _show_lengths(name, column["lengths"], report["batch_size"])
    say()
    say(f"In Python: {report['python']}")


def _values(column: dict[str, Any]) -> str:
    if "labels" in column:
        labels = [f"{shown(label, 24)} ({rows:,})" for label, rows in column["labels"].items()]
        more = f" and {len(labels) - SHOWN_LABELS} more" if len(labels) > SHOWN_LABELS else ""
        return ", ".join(labels[:SHOWN_LABELS]) + more
    if "lengths" in column:
        return "{min:,} to {max:,} {unit}, median {median:,}".format(**column["lengths"])
    return " to ".join(f"{end:.6g}" if isinstance(end, float) else str(end) for end in column.get("range", ()))


def _show_lengths(name: Any, lengths: dict[str, Any], batch_size: int) -> None:
    say(f"Lengths of {shown(name)}, in {lengths['unit']}")
    bins = {plot.span(low, high): rows for low, high, rows in lengths["histogram"]}
    width, tallest = max(map(len, bins)), max(bins.values())
    for span, rows in bins.items():
        say(f"  {span:>{width}}  {'#' * -(-rows * BAR // tallest):<{BAR}}  {rows:,}")
    shares = "{shuffled:.1%} shuffled, {bucketed:.1%} with bucket_by".format(**lengths["padding"])
    say(f"  Padding in batches of {batch_size}: {shares}")
