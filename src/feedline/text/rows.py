"""Between examples and the columns that store them."""

from collections.abc import Iterable, Mapping
from typing import Any

from feedline.columns.memory import Array
from feedline.errors import Place, quoted
from feedline.text.coders import Objects
from feedline.text.columns import FieldColumn
from feedline.text.encoding import listed, missing
from feedline.text.example import Example
from feedline.text.loading import outputs_of
from feedline.text.pile import Pile, piece_of


def examples(columns: Mapping[str, FieldColumn], rows: Array) -> list[Example]:
    pairs = []
    for column in columns.values():
        kept = column.tokens.raw
        raw = [None] * len(rows) if kept is None else [kept[row] for row in rows.tolist()]
        pairs.append(zip(raw, column.tokens.values(rows), strict=True))
    return [Example(zip(columns, row, strict=True)) for row in zip(*pairs, strict=True)]


def columns_of(given: Iterable[Mapping[str, Any]], fields: Any) -> list[FieldColumn]:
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
        pile = Pile()
        pile.add(piece_of(Objects(), [listed(tokens) for _, tokens in pairs], raw))
        columns.append(FieldColumn.of(field, pile.finish()))
    return columns
