"""Finding the columns of a source that hold images, and checking all its rows as a loader would."""

import os
import re
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from feedline.columns.block import Columns, naming
from feedline.columns.column import numeric_form, row_values
from feedline.columns.layout import Name
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.identity import spread
from feedline.data.request import Request
from feedline.errors import DataError, blame, blamed, warn
from feedline.formats.folders.format import IMAGE_BYTES
from feedline.formats.layouts.side_files import named_as_image

SAMPLED_ROWS = 32
_IMAGE_NAME = re.compile(r"image|img|photo|picture|mask", re.IGNORECASE)


def _items(value: Any) -> list[Any]:
    """What may be images in one cell: its own value, or those in its lists and structs."""
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # as Hugging Face stores an image
        return [value["bytes"] if value["bytes"] is not None else value["path"]]
    if isinstance(value, list):
        return [item for part in value for item in _items(part)]
    return [value] if isinstance(value, bytes | str) else []


def _is_image(item: Any) -> bool:
    if isinstance(item, str):
        return named_as_image(item) and os.path.isfile(item)  # noqa: PTH113 (a Path refuses some text)
    return isinstance(item, bytes) and IMAGE_BYTES.match(item) is not None


def image_columns(dataset: Dataset, lists: bool = True) -> list[Name]:
    """The columns that hold images or their paths, going by a sample. With `lists`, also several to a row."""
    rows = np.union1d(np.arange(min(SAMPLED_ROWS, len(dataset))), spread(len(dataset)))
    images, others = Counter[Name](), Counter[Name]()
    sample = dataset._view(rows)
    for block in scanning.scan(sample, "", lambda request: sample._fetch(request).to_columns(), skip=lambda _: None):
        for name, column in block.data.items():
            for value in () if isinstance(column, np.ndarray) else row_values(column):
                for item in _items(value) if lists or not isinstance(value, list) else ():
                    (images if _is_image(item) else others)[name] += 1
    found = [name for name in images if images[name] >= others[name] or _IMAGE_NAME.search(str(name))]
    return [name for name in dataset.columns if name in found]


def check_rows(dataset: Dataset, named: list[Name], bad: Callable[[DataError], None]) -> None:
    """Fetch every row and decode its images, giving each error to `bad`. The columns `named` surely hold images.

    A gap that a batch refuses makes no bad record, since `fill_missing` can mend it. Its column gets a warning.
    """
    names = list(dict.fromkeys([*named, *image_columns(dataset)]))
    if names and not (find_spec("PIL") and find_spec("simplejpeg")):
        warnings.warn('images are not decoded, since the "image" extra of feedline is not installed.', stacklevel=1)
        names = []

    def work(request: Request) -> dict[Name, tuple[int, str]]:
        block = dataset._fetch(request).to_columns()
        cells = {name: row_values(block[name]) for name in names}
        for name, values in cells.items():
            with naming(name):
                # A sample of a tar archive may have a ".jpg" or a ".png", and a loader would use the one that it has.
                lacking = [all(own[row] is None for own in cells.values()) for row in range(len(block))]
                _decode(
                    [(row, item) for row, value in enumerate(values) for item in _items(value) or [None] * lacking[row]]
                )
        return dict(_first_gaps(block, request))

    view = dataset._view(range(len(dataset)))
    view._traits = replace(view._traits, bulky=bool(names))  # so that a block has few rows
    gaps: dict[Name, tuple[int, str]] = {}
    for found in scanning.scan(view, "verifying", work, skip=bad):
        gaps = found | gaps
    for name, (index, problem) in sorted(gaps.items(), key=lambda gap: gap[1]):
        warn(f"a loader fails on this row, and on any like it: {dataset._locate(index).error(problem, name)}")


def _first_gaps(block: Columns, request: Request) -> Iterator[tuple[Name, tuple[int, str]]]:
    """Each column that a batch refuses, with the index of its first such row, and why."""
    for name, column in block.data.items():
        try:
            numeric_form(column)
        except DataError as error:
            yield name, (int(request.indices[blamed(error) or 0]), str(error))


def _decode(items: list[tuple[int, Any]]) -> None:
    """Each item comes after its row. They are decoded whole, one at a time."""
    from feedline.image import Decode

    if not items:
        return
    try:
        pixels = Decode()._open([item for _, item in items], Columns({}, len(items)))
        windows = np.pad(pixels.shapes[:, :2], [(0, 0), (2, 0)])
        deque(pixels.runs(1, lambda: windows), maxlen=0)
    except DataError as error:
        if (position := blamed(error)) is not None:
            blame(error, items[position][0])
        raise
