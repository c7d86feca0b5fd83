"""Going through every record of a dataset, past the bad ones."""

from collections import Counter
from collections.abc import Callable, Iterator

from feedline.columns.block import Columns
from feedline.columns.layout import Name
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.request import Request
from feedline.errors import DataError
from feedline.formats.folders.format import IMAGE_BYTES

SAMPLED = 32


def good_blocks(dataset: Dataset, label: str, bad: Callable[[DataError], None]) -> Iterator[Columns]:
    def work(request: Request) -> Columns:
        return dataset._fetch(request).to_columns()

    return scanning.scan(dataset, label, work, skip=bad)


def image_columns(dataset: Dataset) -> list[Name]:
    """Those in which most of the first rows begin as an image file does."""
    images: Counter[Name] = Counter()
    rows = [row for block in good_blocks(dataset[:SAMPLED], "", lambda _: None) for row in block.to_rows()]
    for row in rows:
        images.update(name for name, value in row.items() if isinstance(value, bytes) and IMAGE_BYTES.match(value))
    return [name for name, count in images.items() if 2 * count > len(rows)]
