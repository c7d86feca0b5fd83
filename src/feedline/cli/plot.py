"""The pictures of `feedline inspect --plot`."""

import math
import warnings
from itertools import islice
from typing import Any

from feedline.columns.layout import Name
from feedline.data.dataset import Dataset
from feedline.data.preview import shown
from feedline.loader.data_loader import DataLoader

IMAGES = 16
CHARTS = 12
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def span(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"


def histograms(columns: dict[Any, dict[str, Any]], path: str) -> None:
    """A bar chart of the labels or the lengths of each of these columns' reports."""
    if not columns:
        raise ValueError("there is nothing to plot: no column holds labels, images, or sequences of differing lengths.")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError('--plot needs matplotlib, which the "plot" extra of feedline installs.') from None
    if len(columns) > CHARTS:
        warnings.warn(f"the plot shows the first {CHARTS} of {len(columns)} histograms.", stacklevel=1)
    charts = list(islice(columns.items(), CHARTS))
    across = min(3, len(charts))
    down = math.ceil(len(charts) / across)
    figure = Figure((4.5 * across, 3.4 * down), layout="constrained")
    for number, (name, column) in enumerate(charts, 1):
        if "labels" in column:
            title, bars = shown(name, 40), [(shown(label, 24), rows) for label, rows in column["labels"].items()][:15]
        else:
            title = f"{shown(name, 30)}: length in {column['lengths']['unit']}"
            bars = [(span(low, high), rows) for low, high, rows in column["lengths"]["histogram"]]
        axes = figure.add_subplot(down, across, number)
        axes.bar_label(axes.barh(range(len(bars)), [rows for _, rows in bars]), fmt="{:,.0f}", padding=2, fontsize=8)
        axes.set_yticks(range(len(bars)), [label for label, _ in bars], **AS_TEXT)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("rows")
        axes.set_title(title, **AS_TEXT)
    figure.savefig(path)


def images(dataset: Dataset, column: Name, label: Name | None, path: str) -> None:
    """A grid of images from all over the dataset."""
    from feedline.image import Decode, Pipeline, show

    decoded = dataset.map(Pipeline(str(column), Decode()))
    with DataLoader(decoded, 1, True, collate_fn=list, on_error="skip", shard=False, num_workers=0) as loader:
        rows = [row for (row,) in islice(loader, IMAGES)]
    captions = None
    if label is not None:
        classes = dataset.classes.get(label)
        captions = [shown(classes[row[label]] if classes else row[label], 24) for row in rows]
    show([row[column] for row in rows], captions, path)
