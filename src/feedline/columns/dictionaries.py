"""Text that a file holds as a dictionary and indices, kept so on its way to a transform that `takes_dictionaries`.

No user ever gets such a column: a stream gives one only where `Wanted.coded` names it.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from feedline.columns import arrow


def is_coded(column: Any) -> bool:
    return isinstance(column, pa.DictionaryArray) and arrow.is_text(column.type.value_type)


def pays(values: int, rows: int) -> bool:
    """Whether looking up all of a dictionary's values is quicker than spelling out its rows and looking those up."""
    return 0 < values <= 3 * rows


def lightened(column: pa.DictionaryArray) -> pa.Array:
    """As plain text, if it has fewer rows than its dictionary."""
    return _text(column) if len(column.dictionary) > len(column) else column


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """The rows of some text, of which some parts are coded.

    Arrow's own join would hash every dictionary to merge them. Here they are laid end to end, repeats and all, if that
    `pays`.
    """
    if len(parts) == 1:
        return parts[0]
    if not all(part.type == parts[0].type and is_coded(part) for part in parts):
        return pa.concat_arrays([_text(part) for part in parts])
    dictionaries = [part.dictionary for part in parts]
    indices = pa.concat_arrays([part.indices for part in parts])
    if all(dictionary.equals(dictionaries[0]) for dictionary in dictionaries[1:]):
        return pa.DictionaryArray.from_arrays(indices, dictionaries[0], safe=False)
    if indices.type != pa.int32() or not pays(sum(map(len, dictionaries)), len(indices)):
        return pa.concat_arrays([_text(part) for part in parts])
    numbers, row, first = arrow.stored_numbers(indices), 0, 0
    for part, dictionary in zip(parts, dictionaries, strict=True):
        numbers[row : row + len(part)] += first
        row, first = row + len(part), first + len(dictionary)
    return pa.DictionaryArray.from_arrays(indices, pa.concat_arrays(dictionaries), safe=False)


def _text(part: pa.Array) -> pa.Array:
    text = arrow.plain(part)
    return text if text.type == pa.large_string() else text.cast(pa.large_string())
