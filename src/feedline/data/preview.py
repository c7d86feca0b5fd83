"""A first look at rows, for a notebook or a terminal. Whatever text they hold is shown as plain text."""

from contextlib import suppress
from html import escape
from typing import Any

import numpy as np

from feedline.columns.column import describe
from feedline.columns.layout import Name, cells
from feedline.data.dataset import Dataset
from feedline.errors import printable, quoted

ROWS = 5
COLUMNS = 30
ITEMS = 12


def summary(dataset: Dataset) -> str:
    """Its repr: the count of rows, and each column's type."""
    size = ""
    try:
        size = f"{len(dataset):,} row{'' if len(dataset) == 1 else 's'}"
        sample = dataset._sample().data
    except Exception as error:  # a repr must not fail; using the dataset raises it in full
        failing = f"{size}; reading the first" if size else "computing its rows"
        return f"Dataset({failing} raises {type(error).__name__})"
    labels = {name: name if str(name).isidentifier() else quoted(name) for name in sample}
    types = ", ".join(f"{labels[name]}: {describe(column)}" for name, column in sample.items())
    return f"Dataset({size}; {types})" if types else f"Dataset({size})"


def shown(value: Any, width: int = 80) -> str:
    """A value on one short line."""
    if isinstance(value, np.ndarray) and value.ndim > 1:
        text = f"<{value.dtype} {' x '.join(map(str, value.shape))}>"
    elif isinstance(value, np.ndarray) and value.ndim:
        more = f", ... {len(value):,} in all" if len(value) > ITEMS else ""
        text = f"[{', '.join(map(str, value[:ITEMS]))}{more}]"
    elif isinstance(value, bytes) and len(value) > 2 * ITEMS:
        text = f"<{len(value):,} bytes>"
    else:
        text = str(value)
    return printable(text if len(text) <= width else text[: width - 3] + "...")


def _cell(value: Any) -> str:
    from feedline.image.pictures import thumbnail

    text = escape(shown(value))
    with suppress(Exception):  # a display must not fail, as where Pillow is not installed
        if picture := thumbnail(value):
            return f'<img src="{picture}" alt=""/><br/>{text}'
    return text


def html_table(dataset: Dataset) -> str:
    """The first rows, under the dataset's repr."""
    rows: list[dict[Name, Any] | Exception] = []
    for index in range(min(ROWS, len(dataset))):
        try:
            rows.append(cells(dataset[index]))
        except Exception as error:  # a display must not fail; using the row raises it in full
            rows.append(error)
    names = list(dict.fromkeys(name for row in rows if isinstance(row, dict) for name in row))[:COLUMNS]
    lines = ["<th></th>" + "".join(f"<th>{escape(shown(name))}</th>" for name in names)]
    for index, row in enumerate(rows):
        if isinstance(row, dict):
            line = "".join(f"<td>{_cell(row.get(name, ''))}</td>" for name in names)
        else:
            line = f'<td colspan="{max(1, len(names))}">{escape(shown(f"{type(row).__name__}: {row}", 300))}</td>'
        lines.append(f"<th>{index}</th>{line}")
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    # The classes keep Jupyter's MathJax from reading the text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><code>{escape(shown(repr(dataset), 600))}</code>'
        f"<table>{body}</table></div>"
    )
