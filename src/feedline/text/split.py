"""Podium's arguments for a split, turned into feedline's."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from feedline.columns.block import Columns
from feedline.data.table import Table
from feedline.text.coders import Objects
from feedline.text.columns import FieldColumn


def ratios_of(split_ratio: Any) -> Any:
    if not isinstance(split_ratio, Real):
        return split_ratio
    if not 0 < float(split_ratio) < 1:
        raise ValueError(f"split_ratio must lie between 0 and 1, or be a list such as [5, 3, 2], not {split_ratio}")
    return [split_ratio, round(1 - float(split_ratio), 15)]


def first_target(columns: Mapping[str, FieldColumn]) -> str:
    for name, column in columns.items():
        if column.field._is_target:
            return name
    raise ValueError("no field is a target, so a stratified split needs strata_field_name")


def strata(column: FieldColumn) -> Table:
    """A number for each row's tokens, which needs no vocabulary: that may have to wait for the split."""
    values = column.tokens.values(np.arange(len(column.tokens)))
    codes = Objects().codes([[tuple(value) if isinstance(value, list) else value for value in values]])
    return Table(Columns({column.field.name: codes}, len(codes)))
