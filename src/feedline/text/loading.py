"""From the rows of a source, or from examples, to the tokens of their fields."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.block import naming
from feedline.columns.column import Column, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.origins import Origins
from feedline.data.progress import progress
from feedline.data.request import Request
from feedline.data.stream import Stream
from feedline.data.transforms.transform import Classes
from feedline.errors import DataError, Place, blame, quoted
from feedline.executors.ahead import ahead
from feedline.executors.cores import default_threads
from feedline.executors.threads import Pool
from feedline.text.adapter import as_field
from feedline.text.coders import ObjectCoder
from feedline.text.columns import FieldColumn
from feedline.text.encoding import FieldEncoder
from feedline.text.example import Example
from feedline.text.field import Field
from feedline.text.hooks import as_tokens
from feedline.text.tokenizing import Tokenizing, missing
from feedline.text.tokens import CodedBlock, TokenMerger, coded_block

LABEL = "tokenizing"


class LoadedRows(NamedTuple):
    columns: list[FieldColumn]
    origins: Origins | None = None
    preprocessed: Collection[str] = ()  # the fields whose tokens came from `preprocess`, which counts for itself


def load(source: Dataset | Stream, fields: Any, classes: Classes | None = None) -> LoadedRows:
    """Tokenize a source. `classes` gives the names of its numbered labels, in place of the source's own names."""
    readers = by_column(fields, lambda: source.columns)
    outputs_of(readers)
    encoders = [(name, FieldEncoder(field)) for name, several in readers.items() for field in several]
    labels = classes or source._traits.classes

    def encode(rows: Dataset, request: Request) -> tuple[list[CodedBlock], Origins]:
        block = rows._fetch(request).to_columns(readers)
        coded: list[CodedBlock] = []
        for name, encoder in encoders:
            with naming(name):
                if name not in block.data:
                    present = quoted(list(block.data), 400)
                    problem = f"{encoder.described} reads this column, but the row has only {present}."
                    raise blame(DataError(f"{problem} The keys of fields must be names of columns."), 0)
                coded.extend(encoder.encode(_decoded(block[name], labels[name]) if name in labels else block[name]))
        return coded, rows._origins(request).compact()

    # A user's code runs in the calling thread, in row order.
    serial = source._traits.user_code or any(encoder.needs_one_thread for _, encoder in encoders)
    if isinstance(source, Stream):
        blocks = _streamed(source, encode, 0 if serial else default_threads())
    else:
        scanning.refuse_random(source, "a text dataset")
        blocks = scanning.scan(source, LABEL, partial(encode, source), 0 if serial else None)
    mergers = [merger for _, encoder in encoders for merger in encoder.mergers]
    origins = []
    for coded, own in blocks:
        origins.append(own)
        for merger, block in zip(mergers, coded, strict=True):
            merger.add(block)
    columns = [column for _, encoder in encoders for column in encoder.finish()]
    preprocessed = [field.name for _, encoder in encoders if encoder.custom for field in encoder.outputs]
    return LoadedRows(columns, Origins.joined(origins).compact(), preprocessed)


def by_column(fields: Any, columns: Callable[[], list[Name]]) -> dict[Name, list[Tokenizing]]:
    """The fields that read each column. A list of fields goes with the columns in their order."""
    if isinstance(fields, list | tuple):
        names = columns()
        if len(names) != len(fields):
            raise ValueError(
                f"fields lists {len(fields)} columns, but the data has {len(names)}: {quoted(names, 200)}. Put None "
                "for each column to leave out, or give a dict from column names to fields"
            )
        fields = dict(zip(names, fields, strict=True))
    if not isinstance(fields, Mapping):
        raise TypeError(f'fields must be a dict such as {{"column": Field("name")}}, or a list, not {quoted(fields)}')
    return {name: unpacked for name, entry in fields.items() if (unpacked := fields_in(entry))}


def outputs_of(fields: Any) -> list[Field]:
    """The fields that examples have, given a list or a dict of fields."""
    entries = fields.values() if isinstance(fields, Mapping) else fields
    outputs = [output for entry in entries for field in fields_in(entry) for output in field.get_output_fields()]
    names = [field.name for field in outputs]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"a dataset needs at least one field, and no name twice, not {quoted(names, 200)}")
    return outputs


def fields_in(entry: Any) -> list[Tokenizing]:
    """The fields that one entry of a `fields` argument gives."""
    return [as_field(field) for field in (entry if isinstance(entry, tuple | list) else [entry]) if field is not None]


def _decoded(column: Column, classes: list[Any]) -> Column:
    """Turn numbered labels back into their names, which are what a vocabulary should count."""
    return [[classes[n] for n in row] if isinstance(row, np.ndarray) else classes[row] for row in row_values(column)]


def _streamed(source: Stream, encode: Any, threads: int) -> Iterator[tuple[list[CodedBlock], Origins]]:
    def work(chunk: Dataset) -> tuple[int, Any]:
        return len(chunk), blaming.attempt(chunk, Request(np.arange(len(chunk))), partial(encode, chunk), None)

    with closing(Pool(threads)) as pool, progress(LABEL, None) as advance:
        jobs = (pool.submit(partial(work, chunk)) for chunk in source._chunks(scanning.BLOCK) if len(chunk))
        for job in ahead(jobs, lambda: 2 * threads):
            count, coded = job.result()
            advance(count)
            yield coded


def examples_at(columns: Mapping[str, FieldColumn], rows: Array) -> list[Example]:
    pairs = [column.pairs(rows) for column in columns.values()]
    return [Example(zip(columns, row, strict=True)) for row in zip(*pairs, strict=True)]


def load_examples(given: Iterable[Mapping[str, Any]], fields: Any) -> LoadedRows:
    rows, columns = list(given), []
    for field in outputs_of(fields):
        pairs: list[Any] = [row.get(field.name) if isinstance(row, Mapping) else None for row in rows]
        for number, pair in enumerate(pairs):
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise Place(None, "row", number).error(
                    f"an example needs (raw, tokens) for the field {quoted(field.name)}, but this one is "
                    f"{quoted(rows[number], 100)}. To tokenize text, use TabularDataset."
                )
            if pair[1] is None and not field._allow_missing:
                raise Place(None, "row", number).error(missing(field))
        raw = [raw for raw, _ in pairs] if any(raw is not None for raw, _ in pairs) else None
        merger = TokenMerger()
        merger.add(coded_block(ObjectCoder(), [as_tokens(tokens) for _, tokens in pairs], raw))
        columns.append(FieldColumn.of(field, merger.finish()))
    return LoadedRows(columns, None, [column.field.name for column in columns])
