"""Printing tokens as text, so that a mask can be checked by eye."""

from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import Ragged, offsets_of
from feedline.data.transforms.packing import IGNORED
from feedline.errors import printable, quoted
from feedline.lm.causal import PER_TOKEN, Documents
from feedline.lm.encoders import Encoder, encoder_of
from feedline.lm.template import shared_length
from feedline.lm.tokenize import IDS
from feedline.loader.data_loader import DataLoader

MOST_ROWS = 16  # of a source that is no list, since it may be endless
OPEN, CLOSE = "⟦", "⟧"
INDENT = "  "  # so that no text can pass for a heading


def show(rows_or_batch: Any, tokenizer: Any) -> None:
    r"""Print each document's text, with the tokens that have labels between ⟦ and ⟧.

    In a terminal or a notebook they are also coloured. Control characters are spelled out, and HTML stays text.

    Args:
        rows_or_batch: A batch, a row, or a list of rows, with `input_ids` and maybe `labels`. Of a Dataset or a Stream,
            it shows the first 16 rows, and of a loader the first batch, without moving it.
        tokenizer: One from transformers, `tokenizers` or tiktoken.

    >>> from tokenizers import Tokenizer, models
    >>> tokenizer = Tokenizer(models.WordLevel({"<end>": 0, "to": 1, "be": 2, "or": 3}, unk_token="<end>"))
    >>> show({"input_ids": [1, 2, 3, 0], "labels": [-100, -100, 3, 0]}, tokenizer)
    row 0, document 0: 4 tokens, 2 labelled
      to be⟦ or <end>⟧
    """
    from rich.console import Console
    from rich.text import Text

    encoder, console = encoder_of(tokenizer), Console(soft_wrap=True)
    marks = (OPEN, CLOSE) if console.is_jupyter or console.encoding.startswith("utf") else ("[[", "]]")
    text = Text()
    for heading, runs in _documents(rows_or_batch, encoder):
        text.append("\n" * bool(text) + heading, "bold")
        text.append("\n" + INDENT if runs else "")
        for run, labelled in runs:
            shown = _escaped(run, marks, "utf-8" if marks[0] == OPEN else console.encoding)
            text.append(shown.join(marks) if labelled else shown, "green" if labelled else "")
    console.print(text)


def _documents(given: Any, encoder: Encoder) -> Iterator[tuple[str, list[tuple[str, bool]]]]:
    """For each, a heading, and its runs of text with whether they have labels."""
    given = given.peek(0) if isinstance(given, DataLoader) else given
    whole = isinstance(given, Mapping | list | tuple)
    items = [given] if isinstance(given, Mapping) else given if whole else list(islice(given, MOST_ROWS + 1))
    row = 0
    for item in items if whole else items[:MOST_ROWS]:
        ids, labels, first, lengths = Documents.of(_batch(item))
        labelled = np.zeros(len(ids), bool) if labels is None else labels != IGNORED
        for start, stop in pairwise(offsets_of(lengths).tolist()):
            bounds = [*(start + np.flatnonzero(first[start:stop])).tolist(), stop]
            for number, own in enumerate(slice(*pair) for pair in pairwise(bounds)):
                size, count = own.stop - own.start, int(labelled[own].sum())
                if "seq_idx" in item and own.stop == stop and not count and not ids[own].any():
                    yield f"row {row}, padding: {size:,} tokens", []
                else:
                    heading = f"row {row}, document {number}: {size:,} tokens"
                    heading += "" if labels is None else f", {count:,} labelled"
                    yield heading, _runs(ids[own], labelled[own], encoder)
            if start == stop:
                yield f"row {row}: no tokens", []
            row += 1
    if not whole and len(items) > MOST_ROWS:
        yield "There are more. To see those, give a list of them.", []


def _batch(item: Any) -> dict[str, Any]:
    """The columns of a batch or of one row, from any framework and device."""
    if not isinstance(item, Mapping) or IDS not in item:
        raise TypeError(f'show takes rows or a batch that are dicts with "{IDS}", not {quoted(item)}')
    columns = {name: item[name] for name in PER_TOKEN if name in item}
    lists = {name: column.tolist() if hasattr(column, "tolist") else column for name, column in columns.items()}
    single = not len(lists[IDS]) or not np.ndim(lists[IDS][0])
    batch = {}
    for name, rows in lists.items():
        rows = [np.asarray(each, np.int64) for each in ([rows] if single else rows)]
        batch[name] = Ragged(np.concatenate(rows), offsets_of([len(each) for each in rows]))
    return batch


def _runs(ids: Array, labelled: Array, encoder: Encoder) -> list[tuple[str, bool]]:
    """A run is decoded after the one before it, since at a text's start a tokenizer may drop a space."""
    bounds = [0, 0, *(np.flatnonzero(np.diff(labelled)) + 1).tolist(), len(ids)]
    runs = []
    for before, start, stop in zip(bounds, bounds[1:], bounds[2:], strict=False):
        earlier, both = (encoder.decode(ids[before:end].tolist()) for end in (start, stop))
        runs.append((both[shared_length(earlier, both) :], bool(labelled[start])))
    return runs


def _escaped(text: str, marks: tuple[str, str], encoding: str) -> str:
    """A newline is spelled out too, and then made."""
    for mark in marks:
        text = text.replace(mark, f"\\u{ord(mark[0]):04x}{mark[1:]}")
    lines = (printable(line).encode(encoding, "backslashreplace").decode(encoding) for line in text.split("\n"))
    return f"\\n\n{INDENT}".join(lines)
