"""A text dataset from files, or from any other source of rows."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from feedline import arguments
from feedline.data import dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.stream import Stream
from feedline.errors import DataError, quoted, warn
from feedline.formats.csv.format import CSV
from feedline.formats.csv.parser import CsvParser
from feedline.formats.detect import detect
from feedline.formats.folders.format import FolderFormat
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.formats.lines import Lines
from feedline.formats.sources import FileStream, read, stream
from feedline.storage.file import File
from feedline.text.dataset import Dataset
from feedline.text.lines import Line, ParsedLines, by_file, lines_of
from feedline.text.loading import load

Records = Iterator[tuple[Line, list[Any]]]  # each row's first line, and its cells

NAMED: dict[str, Format] = {"csv": CSV(), "tsv": CSV(delimiter="\t"), "json": JSONL(), "jsonl": JSONL()}


class TabularDataset(Dataset):
    r"""Reads rows and tokenizes them, once.

    Args:
        path: Whatever `fl.read` or `fl.as_dataset` takes, or a Stream that ends.
        fields: `{column: field}`, or a list with an entry for each column. An entry may be a tuple of fields, or None.
        format: "csv", "tsv", "json", or a format such as `fl.CSV(encoding="cp1252")`. By default it is found from the
            file. The cells of a CSV file reach the fields as text, unless its schema gives them a type. "csv"
            takes commas if they fit the fields, and otherwise finds the delimiter.
        line2example: A function from a line, which ends in "\n", to a list of its cells. It takes the place of the
            format, and gets the header too, if the fields are a dict.
        skip_header: With a list of fields, whether a CSV file begins with a header. With a dict, it always does.
        csv_reader_params: The arguments of `csv.reader`, for a CSV or TSV file in UTF-8. With any but `delimiter`,
            `quotechar` and `quoting`, Python's reader does the work, which is slower.
        sort_key: As in `Dataset`.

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
        self,
        path: Any,
        fields: Any,
        format: str | Format | FolderFormat | None = None,
        line2example: Callable[[str], Iterable[Any]] | None = None,
        skip_header: bool = False,
        csv_reader_params: Mapping[str, Any] | None = None,
        *,
        sort_key: Any = None,
    ) -> None:
        if isinstance(format, str):
            format = arguments.one_of("format", format.lower(), *NAMED, *["custom"] * (line2example is not None))
        arguments.flag("skip_header", skip_header)
        several = isinstance(path, list | tuple) and path and all(isinstance(one, str | os.PathLike) for one in path)
        source: dataset.Dataset | Stream
        if several or isinstance(path, str | os.PathLike):
            if line2example is not None:
                source = _by_function(path, fields, format, skip_header, line2example, csv_reader_params)
            elif csv_reader_params:
                source = _by_dialect(path, fields, format, skip_header, csv_reader_params)
            else:
                named = NAMED[format] if isinstance(format, str) else format
                source = _opened(path, fields, named, skip_header, prefers_commas=format == "csv")
        elif format is not None or skip_header:
            raise ValueError(f"format and skip_header are for files, but these rows are {quoted(type(path))}")
        elif line2example is not None or csv_reader_params:
            raise ValueError(
                f"line2example and csv_reader_params are for files, but these rows are {quoted(type(path))}"
            )
        elif isinstance(path, Dataset):
            raise TypeError("these rows are tokenized already. To number them anew, use concat with field_overrides")
        else:
            source = path if isinstance(path, Stream) else as_dataset(path)
        self._loaded(load(source, fields))
        self.sort_key = sort_key


def _by_function(path: Any, fields: Any, format: Any, skip_header: bool, function: Any, params: Any) -> ParsedLines:
    if params or not isinstance(format, str | Lines | None):
        raise ValueError(
            "line2example splits each line itself, so it takes no csv_reader_params, and no format but fl.Lines"
        )
    arguments.function("line2example", function)

    def records(lines: Iterator[Line]) -> Records:
        for line in lines:
            try:
                cells = function(line.text + "\n")
            except Exception as error:
                error.add_note(f"Raised by line2example, on {line.place}.")
                raise
            if isinstance(cells, str | bytes | Mapping) or not isinstance(cells, Iterable):
                raise TypeError(f"line2example must return a list of cells, but gave {quoted(cells)} for {line.place}")
            yield line, list(cells)

    return _parsed(path, fields, skip_header, records, format if isinstance(format, Lines) else Lines())


def _by_dialect(path: Any, fields: Any, format: Any, skip_header: bool, params: Any) -> dataset.Dataset | Stream:
    if format not in (None, "csv", "tsv"):
        raise ValueError('csv_reader_params is for the formats "csv" and "tsv". An fl.CSV takes options of its own')
    params = {"delimiter": "\t" if format == "tsv" else ",", **params} if "dialect" not in params else params
    try:
        dialect = csv.reader([], **params).dialect
    except (TypeError, ValueError, csv.Error) as error:
        error.add_note("csv_reader_params takes the arguments of csv.reader. For others, give format=fl.CSV(...).")
        raise
    # fl.CSV takes a run of spaces as one delimiter, and has other rules for escapes.
    plain = set(params) <= {"delimiter", "quotechar", "quoting"} and dialect.delimiter != " "
    if plain and dialect.quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE):
        quote = "" if dialect.quoting == csv.QUOTE_NONE else dialect.quotechar
        return _opened(path, fields, CSV(delimiter=dialect.delimiter, quote=quote), skip_header)

    def records(lines: Iterator[Line]) -> Records:
        taken: list[Line] = []  # the lines of the row that is being read

        def texts() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line.text + "\n"
            if taken:  # Python's reader would take the rest of the file for one cell
                raise csv.Error("the file ends inside this row, as it does if a quote is never closed")

        try:
            for cells in csv.reader(texts(), **params):
                if cells:
                    yield taken[0], cells
                taken.clear()
        except (csv.Error, ValueError) as error:
            raise taken[0].place.error(f"{error}. Mend the row, or check csv_reader_params.") from None

    return _parsed(path, fields, skip_header, records, Lines(newline=""))


def _parsed(
    path: Any, fields: Any, skip_header: bool, records: Callable[[Iterator[Line]], Records], format: Lines
) -> ParsedLines:
    """The rows that `records` makes of each file's lines."""
    named = isinstance(fields, Mapping)
    names: list[Any] | None = None if named else list(range(len(fields)))
    rows, places = [], []
    for lines in by_file(lines_of(path, format.encoding, newline=format.newline)):
        found = records(islice(lines, int(skip_header and not named), None))
        for line, header in islice((record for record in found if record[0].text.strip()), int(named)):
            if twice := [name for name in header if header.count(name) > 1 and fields.get(name) is not None]:
                raise line.place.error(f"the header has {quoted(twice[0])} twice. Give fields as a list.")
            if names not in (None, header):
                raise line.place.error(
                    f"its columns are {quoted(header, 300)}, but the first file has {quoted(names, 300)}."
                )
            names = header
        for line, cells in found:
            if len(cells) != len(names or ()):
                if not line.text.strip():
                    continue
                wanted = "the header has" if named else "fields lists"
                problem = f"{wanted} {len(names or ())} columns, but this row has {len(cells)}: {quoted(cells, 100)}."
                raise line.place.error(f"{problem} Mend the line.")
            rows.append(cells)
            places.append(line)
    return ParsedLines({name: [row[at] for row in rows] for at, name in enumerate(names or ())}, places)


def _opened(
    path: Any, fields: Any, format: Format | FolderFormat | None, skip_header: bool, prefers_commas: bool = False
) -> dataset.Dataset | Stream:
    unnamed = format is None
    listed = stream(path, format) if format is None or isinstance(format, CSV) else None
    if not isinstance(listed, FileStream) or not isinstance(format := format or detect(listed._files), CSV):
        if skip_header:
            warn("skip_header is ignored, since only a CSV file has a header. Leave it out.")
        return read(path, format)
    if skip_header and format.header is False:
        warn("skip_header is ignored, since the format says header=False. Remove one of the two.")
    if format.header is None:
        format = replace(format, header=isinstance(fields, Mapping) or skip_header)
    if prefers_commas and _fits(commas := replace(format, delimiter=","), listed._files, fields):
        format = commas
    if format.schema is not None and not isinstance(format.schema, Mapping):
        return read(path, format)
    # Every cell as text: "007" and "7" are two labels, and a row of digits is still a row of tokens.
    parser = format._first_parser(listed._files, False)
    assert isinstance(parser, CsvParser)
    if unnamed and parser.delimiter != "," and not _fits(format, listed._files, fields):
        return _opened(path, fields, format, skip_header, prefers_commas=True)
    format = replace(format, schema={**dict.fromkeys(format.columns or parser.names, str), **(format.schema or {})})
    # With no types to infer, one streamed pass is enough. But only a whole TSV file shows whether its cells are quoted.
    return read(path, format) if parser.delimiter == "\t" else stream(path, format)


def _fits(format: CSV, files: Sequence[File], fields: Any) -> bool:
    """Whether the format finds the columns that the fields ask for, in the first rows."""
    if (first := format._first_head(files)) is None or first[1].delimiter:  # Excel's line names the delimiter
        return False
    try:
        parser = format._first_parser(files, False)
    except DataError:
        return False
    assert isinstance(parser, CsvParser)
    if isinstance(fields, Mapping):
        return {name for name, entry in fields.items() if entry is not None} <= set(parser.names)
    rows = format._table(files[first[0]], first[1], parser)[parser.header :]
    even = all(len(row.cells) - parser.trailing == len(parser.names) for row in rows)
    return isinstance(fields, list | tuple) and len(parser.names) == len(fields) and even
