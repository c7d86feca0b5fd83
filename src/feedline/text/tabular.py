"""A text dataset from files, or from any other source of rows."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from feedline import arguments
from feedline.data import dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.stream import Stream
from feedline.errors import quoted, warn
from feedline.formats.csv.format import CSV
from feedline.formats.csv.parser import CsvParser
from feedline.formats.detect import detect
from feedline.formats.folders.format import FolderFormat
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.formats.sources import FileStream, read, stream
from feedline.text.dataset import Dataset
from feedline.text.loading import load

NAMED: dict[str, Format] = {"csv": CSV(), "tsv": CSV(delimiter="\t"), "json": JSONL(), "jsonl": JSONL()}


class TabularDataset(Dataset):
    r"""Reads rows and tokenizes them, once.

    Args:
        path: Whatever `fl.read` or `fl.as_dataset` takes, or a Stream that ends.
        fields: `{column: field}`, or a list with an entry for each column. An entry may be a tuple of fields, or None.
        format: "csv", "tsv", "json", or a format such as `fl.CSV(encoding="cp1252")`. By default it is found from the
            file. The cells of a CSV file reach the fields as text, unless its schema gives them a type.
        skip_header: With a list of fields, whether a CSV file begins with a header. With a dict, it always does.

    >>> import pathlib
    >>> from feedline.text import Field, LabelField, Vocab
    >>> _ = pathlib.Path("reviews.csv").write_text("review,stars\nA gem,5\n")
    >>> fields = {"review": Field("text", numericalizer=Vocab()), "stars": LabelField("stars", numericalizer=int)}
    >>> TabularDataset("reviews.csv", fields)[0]
    Example({
        text: (None, ['A', 'gem']),
        stars: (None, '5')
    })
    """

    def __init__(
        self, path: Any, fields: Any, format: str | Format | FolderFormat | None = None, *, skip_header: bool = False
    ) -> None:
        if isinstance(format, str):
            format = NAMED[arguments.one_of("format", format.lower(), *NAMED)]
        arguments.flag("skip_header", skip_header)
        several = isinstance(path, list | tuple) and path and all(isinstance(one, str | os.PathLike) for one in path)
        if several or isinstance(path, str | os.PathLike):
            source = _opened(path, fields, format, skip_header)
        elif format is not None or skip_header:
            raise ValueError(f"format and skip_header are for files, but these rows are {quoted(type(path))}")
        elif isinstance(path, Dataset):
            raise TypeError("these rows are tokenized already. To number them anew, use concat with field_overrides")
        else:
            source = path if isinstance(path, Stream) else as_dataset(path)
        self._loaded(load(source, fields))


def _opened(
    path: Any, fields: Any, format: Format | FolderFormat | None, skip_header: bool
) -> dataset.Dataset | Stream:
    listed = stream(path, format) if format is None or isinstance(format, CSV) else None
    if not isinstance(listed, FileStream) or not isinstance(format := format or detect(listed._files), CSV):
        if skip_header:
            warn("skip_header is ignored, since only a CSV file has a header. Leave it out.")
        return read(path, format)
    if skip_header and format.header is False:
        warn("skip_header is ignored, since the format says header=False. Remove one of the two.")
    if format.header is None:
        format = replace(format, header=isinstance(fields, Mapping) or skip_header)
    if format.schema is not None and not isinstance(format.schema, Mapping):
        return read(path, format)
    # Every cell as text: "007" and "7" are two labels, and a row of digits is still a row of tokens.
    parser = format._first_parser(listed._files, False)
    assert isinstance(parser, CsvParser)
    format = replace(format, schema={**dict.fromkeys(format.columns or parser.names, str), **(format.schema or {})})
    # With no types to infer, one streamed pass is enough. But only a whole TSV file shows whether its cells are quoted.
    return read(path, format) if parser.delimiter == "\t" else stream(path, format)
