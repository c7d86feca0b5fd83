"""`feedline inspect`."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.cli.images import image_columns
from feedline.cli.source import SourceOptions, good_blocks, with_source
from feedline.cli.terminal import command, count, say, show_json, show_table
from feedline.columns import arrow
from feedline.columns.column import Column, describe
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.data.dataset import Dataset
from feedline.data.preview import shown
from feedline.errors import DataError
from feedline.loader.data_loader import DataLoader
from feedline.plan.buckets import bucket_order
from feedline.plan.permutation import derive, permutation

MOST_LABELS = 30
BINS = 10
SHOWN_IMAGES = 16
MOST_CHARTS = 12
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
BAR_WIDTH = 40
SHOWN_LABELS = 10
SEQUENCE_WORDS = 8  # text with a median of fewer words is a name or a code, and gets no histogram


@dataclass
class Summary:
    """What has been counted of one column so far."""

    type: str
    rows: int = 0
    missing: int = 0
    extremes: list[Any] = field(default_factory=list)
    labels: Counter[Any] | None = field(default_factory=Counter)  # None once there are too many distinct values
    lengths: list[Array] = field(default_factory=list)
    unit: str = "items"  # what `lengths` count

    def add(self, column: Column) -> None:
        self.rows += len(column)
        if isinstance(column, Spans):
            self.lengths.append(column.lengths)
            return
        if isinstance(column, np.ndarray) and column.ndim > 1:
            self.missing += int(np.isnan(column).any(axis=tuple(range(1, column.ndim))).sum())
            return
        if isinstance(column, list):
            self.missing += sum(value is None for value in column)
            return
        array = column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True)
        present = array.drop_null()
        self.missing += len(array) - len(present)
        self._add_present(present)

    def _add_present(self, array: pa.Array) -> None:
        kind = array.type
        if arrow.is_list(kind):
            self.lengths.append(arrow.list_lengths(array))
        elif arrow.is_text(kind):
            self.unit = "words"
            words = pc.list_value_length(pc.utf8_split_whitespace(trimmed := pc.utf8_trim_whitespace(array)))
            written = pc.binary_length(trimmed).to_numpy() > 0
            self.lengths.append(words.to_numpy()[written])
            self.missing += int((~written).sum())
        elif arrow.is_number(kind) and not pa.types.is_boolean(kind) and len(array):
            values = array.to_numpy(zero_copy_only=False)
            found = [values.min().item(), values.max().item(), *self.extremes]
            self.extremes = [min(found), max(found)]
        if self.labels is not None and (arrow.is_text(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            self.labels.update(value for value in array.to_pylist() if value != "")
            if len(self.labels) > MOST_LABELS:
                self.labels = None

    def report(self, classes: list[Any] | None, batch_size: int) -> dict[str, Any]:
        """The column's entry in the JSON output."""
        report: dict[str, Any] = {"type": self.type, "missing": self.missing}
        if self.extremes and classes is None:
            report["range"] = self.extremes
        if self.labels and (classes is not None or 2 * len(self.labels) <= self.rows - self.missing):
            report["labels"] = {_named(label, classes): n for label, n in self.labels.most_common()}
        elif self.lengths and (lengths := np.concatenate(self.lengths)).size and lengths.min() < lengths.max():
            report["lengths"] = _lengths(lengths, self.unit, batch_size)
        return report


def _lengths(lengths: Array, unit: str, batch_size: int) -> dict[str, Any]:
    least, most = int(lengths.min()), int(lengths.max())
    # The last bin takes the longest hundredth, which would otherwise leave the other bins empty.
    step = max(1, -(-(int(np.percentile(lengths, 99)) - least + 1) // BINS))
    counts = np.bincount(np.minimum((lengths - least) // step, BINS)).tolist()
    bins = [[least + i * step, least + (i + 1) * step - 1, rows] for i, rows in enumerate(counts)]
    bins[-1][1] = most
    shuffled = lengths[permutation(len(lengths), derive(0))]
    bucketed = shuffled[bucket_order(shuffled, batch_size, 0, None)]
    return {
        "unit": unit,
        "min": least,
        "median": int(np.median(lengths)),
        "max": most,
        "histogram": bins,
        "padding": {"shuffled": _padding(shuffled, batch_size), "bucketed": _padding(bucketed, batch_size)},
    }


def _padding(lengths: Array, batch_size: int) -> float:
    starts = np.arange(0, len(lengths), batch_size)
    cells = np.maximum.reduceat(lengths, starts) @ np.diff(starts, append=len(lengths))
    return round(float(1 - lengths.sum() / cells), 4)


def _bin_name(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"


def _plot_histograms(columns: dict[Any, dict[str, Any]], path: str) -> None:
    """A bar chart of the labels or the lengths of each of these columns' reports."""
    if not columns:
        raise ValueError("there is nothing to plot: no column holds labels, images, or sequences of differing lengths.")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError('--plot needs matplotlib, which the "plot" extra of feedline installs.') from None
    if len(columns) > MOST_CHARTS:
        warnings.warn(f"the plot shows the first {MOST_CHARTS} of {len(columns)} histograms.", stacklevel=1)
    charts = list(islice(columns.items(), MOST_CHARTS))
    across = min(3, len(charts))
    down = math.ceil(len(charts) / across)
    figure = Figure((4.5 * across, 3.4 * down), layout="constrained")
    for number, (name, column) in enumerate(charts, 1):
        if "labels" in column:
            title, bars = shown(name, 40), [(shown(label, 24), rows) for label, rows in column["labels"].items()][:15]
        else:
            title = f"{shown(name, 30)}: length in {column['lengths']['unit']}"
            bars = [(_bin_name(low, high), rows) for low, high, rows in column["lengths"]["histogram"]]
        axes = figure.add_subplot(down, across, number)
        axes.bar_label(axes.barh(range(len(bars)), [rows for _, rows in bars]), fmt="{:,.0f}", padding=2, fontsize=8)
        axes.set_yticks(range(len(bars)), [label for label, _ in bars], **AS_TEXT)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("rows")
        axes.set_title(title, **AS_TEXT)
    figure.savefig(path)


def _named(label: Any, classes: list[Any] | None) -> Any:
    """A label that has no class stays a number: Hugging Face gives -1 to the rows of a test set."""
    return classes[label] if classes and isinstance(label, int) and 0 <= label < len(classes) else label


def _plot_images(dataset: Dataset, column: Name, label: Name | None, path: str) -> None:
    """A grid of images from all over the dataset."""
    from feedline.image import Decode, Pipeline, show

    decoded = dataset.map(Pipeline(str(column), Decode()))
    with DataLoader(decoded, 1, True, collate_fn=list, on_error="skip", shard=False, num_workers=0) as loader:
        rows = [row for (row,) in islice(loader, SHOWN_IMAGES)]
    captions = None
    if label is not None:
        classes = dataset.classes.get(label)
        captions = [shown(_named(row[label], classes), 24) for row in rows]
    show([row[column] for row in rows], captions, path)


@command
@with_source
@click.option("--batch-size", type=click.IntRange(1), default=32, show_default=True, help="For the share of padding.")
@click.option("--sample", type=click.IntRange(1), help="Look at only this many rows, evenly spread.")
@click.option("--plot", "picture", type=click.Path(dir_okay=False), help="Draw the histograms, or some images, here.")
def inspect(source: SourceOptions, batch_size: int, sample: int | None, picture: str | None, as_json: bool) -> None:
    """Show the columns, their types, gaps, labels and lengths.

    A blank text counts as missing. Text is measured in words.
    """
    dataset = source.read()
    rows = len(dataset)
    if sample is not None and sample < rows:
        dataset = dataset.select(np.linspace(0, rows - 1, sample).astype(np.int64))
    bad: list[DataError] = []
    summaries = {name: Summary(describe(column)) for name, column in dataset._sample().data.items()}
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
    if as_json:  # after the plot, whose error would otherwise be a second JSON document
        show_json(report)


def _draw(dataset: Dataset, columns: dict[Any, dict[str, Any]], path: str) -> None:
    if images := image_columns(dataset, lists=False):
        labels = [name for name, column in columns.items() if "labels" in column]
        _plot_images(dataset, images[0], "label" if "label" in columns else next(iter(labels), None), path)
    else:
        _plot_histograms({name: column for name, column in columns.items() if _charted(column)}, path)


def _charted(column: dict[str, Any]) -> bool:
    lengths = column.get("lengths")
    return "labels" in column or bool(lengths and (lengths["unit"] != "words" or lengths["median"] >= SEQUENCE_WORDS))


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
    bins = {_bin_name(low, high): rows for low, high, rows in lengths["histogram"]}
    width, tallest = max(map(len, bins)), max(bins.values())
    for label, rows in bins.items():
        say(f"  {label:>{width}}  {'#' * -(-rows * BAR_WIDTH // tallest):<{BAR_WIDTH}}  {rows:,}")
    shares = "{shuffled:.1%} shuffled, {bucketed:.1%} with bucket_by".format(**lengths["padding"])
    say(f"  Padding in batches of {batch_size}: {shares}")
