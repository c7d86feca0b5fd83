"""Joining text datasets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.errors import quoted
from feedline.text.columns import FieldColumn
from feedline.text.counting import Candidate, count_eagerly
from feedline.text.dataset import Dataset
from feedline.text.field import Field
from feedline.text.loading import LoadedRows, outputs_of
from feedline.text.tokens import CodedBlock, TokenMerger, TokenRows


def concat(
    datasets: Iterable[Dataset], field_overrides: Mapping[str, Field] | Iterable[Field] | None = None
) -> Dataset:
    """The rows of several text datasets, one after another, with the fields whose names they all have.

    Args:
        datasets: The datasets. Their vocabularies must be equal, except in the fields that are overridden.
        field_overrides: `{name: field}`, or a list of fields. Each counts and numbers the tokens of all the datasets,
            as they are: its own tokenizer and hooks do not run.

    >>> from feedline.text import TabularDataset, Vocab
    >>> parts = [TabularDataset({"text": [text]}, [Field("text", numericalizer=Vocab())]) for text in ("a b", "b c")]
    >>> concat(parts, [Field("text", numericalizer=Vocab())]).column("text").tolist()
    [[3, 2], [2, 4]]
    """
    parts = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise TypeError("concat takes a list of one or more text datasets. For other datasets, use fl.concat")
    names = [name for name in parts[0]._columns if all(name in part._columns for part in parts)]
    if not names:
        raise ValueError(f"no field is in all of the datasets: they have {quoted([p.columns for p in parts], 400)}")
    overrides = _overrides(field_overrides, names)
    for name in names:
        if name not in overrides:
            _require_equal(name, [part._columns[name] for part in parts])
        else:
            _warn_of_unused_hooks(overrides[name], [part._columns[name].field for part in parts])
    fields = outputs_of([overrides.get(name, parts[0]._columns[name].field) for name in names])
    columns = [
        FieldColumn.of(field, _joined([part._columns[name].tokens for part in parts]))
        for name, field in zip(names, fields, strict=True)
    ]
    count_eagerly([column for name, column in zip(names, columns, strict=True) if name in overrides])
    sources = [part._candidate for part in parts if part._candidate is not None]
    ancestors = tuple(ancestor for source in sources for ancestor in (*source.ancestors, source))
    candidate = Candidate(columns, any(source.known for source in sources), ancestors)
    origins = [part._origins(Request(np.arange(len(part)))).within([number]) for number, part in enumerate(parts)]
    return Dataset._of(
        LoadedRows(columns, Origins.joined(origins).compact()), candidate.offer(whole=len(sources) == len(parts))
    )


def _overrides(given: Any, names: list[str]) -> dict[str, Field]:
    fields = list(given.values() if isinstance(given, Mapping) else given or ())
    if not all(isinstance(field, Field) for field in fields):
        raise TypeError(f"field_overrides must be a dict or a list of Fields, not {quoted(given)}")
    overrides = dict(given) if isinstance(given, Mapping) else {field.name: field for field in fields}
    for name in overrides:
        if name not in names:
            raise ValueError(f"field_overrides names {quoted(name)}, but the datasets share only {quoted(names, 400)}")
    return overrides


def _warn_of_unused_hooks(override: Field, originals: Sequence[Field]) -> None:
    reason = "concat takes the tokens as they are. Load the datasets with this field instead"
    override._warn_unless_tokenized_by(originals, reason)
    if override._post and any(override._post != field._post for field in originals):
        override._ignores("its posttokenize_hooks", reason)
    if override._keep_raw and not all(field._keep_raw for field in originals):
        override._ignores("keep_raw", reason)
    if any(not set(override._inserted_specials) <= set(field._inserted_specials) for field in originals):
        override._ignores("that its vocabulary adds special tokens to each row", reason)


def _require_equal(name: str, columns: Sequence[FieldColumn]) -> None:
    first = columns[0].field.vocab
    for number, column in enumerate(columns):
        own = column.field.vocab
        if own == first:
            continue
        detail = "only one has a vocabulary"
        if own is not None and first is not None:
            detail = f"they have {len(first):,} and {len(own):,} entries"
            lexicon = column.tokens.lexicon
            here, there = own._numbers(lexicon), first._numbers(lexicon)
            if found := column.tokens.first_with(np.arange(len(column.tokens)), here != there):
                row, code = found
                numbers = ["no number" if table[code] < 0 else table[code] for table in (here, there)]
                detail = (
                    f"in row {row} of dataset {number}, {quoted(lexicon.tokens[code])} is {numbers[0]}, but in "
                    f"dataset 0 it would be {numbers[1]}"
                )
        raise ValueError(
            f"datasets 0 and {number} number the field {quoted(name)} differently: {detail}. Load them with one "
            f"vocabulary, or give a new one with field_overrides={{{quoted(name)}: Field(...)}}"
        )


def _joined(parts: Sequence[TokenRows]) -> TokenRows:
    merger = TokenMerger()
    for part in parts:
        merger.add(CodedBlock(object(), part.lexicon.tokens, part.codes, part.single, part.raw))
    return merger.finish()
