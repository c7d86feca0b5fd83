"""Having the vocabularies of a dataset's fields count it."""

import warnings
from collections.abc import Sequence

from feedline.errors import quoted
from feedline.text.columns import FieldColumn
from feedline.text.field import Field


def finalize(field: Field, datasets: Sequence[Sequence[FieldColumn]], chosen: bool) -> None:
    """If the user has `chosen` the datasets, it matters that they come too late to be counted."""
    if (vocab := field.vocab) is None:
        return
    if not vocab._finalized:
        if not any(column.field.vocab is vocab for columns in datasets for column in columns):
            raise ValueError(f"none of these datasets uses the vocabulary of the field {quoted(field.name)}")
        vocab._finish(datasets)
    elif chosen and vocab._by_use:
        warnings.warn(
            f"the vocabulary of the field {quoted(field.name)} was finalised at its first use, so these datasets are "
            "not counted. Call finalize_fields earlier.",
            stacklevel=3,
        )


def count_eagerly(columns: Sequence[FieldColumn]) -> None:
    for vocab in {id(column.field.vocab): column.field.vocab for column in columns}.values():
        if vocab is not None and vocab._eager and not vocab._finalized:
            vocab._count(columns)
