"""The mean and deviation of a column, and its values measured by them."""

from typing import NamedTuple

import numpy as np

from feedline.columns.column import Column, describe, numeric_form
from feedline.columns.memory import Array
from feedline.columns.numbers import convert
from feedline.columns.ragged import Spans, holder
from feedline.columns.values import cast
from feedline.errors import DataError, blame


def _finite(column: Column) -> tuple[Array, Array | None]:
    """Its values as float64, with NaN for missing ones; and for a ragged column, the lengths of its rows."""
    numbers = numeric_form(cast(column, np.dtype(np.float64)))
    if not isinstance(numbers, np.ndarray | Spans):
        raise DataError(f"standardize takes numbers, or sequences of them, but found {describe(column)}.")
    values, lengths = (numbers.gathered().values, numbers.lengths) if isinstance(numbers, Spans) else (numbers, None)
    if len(infinite := np.argwhere(np.isinf(values))):
        item = int(infinite[0, 0])
        problem = f"the value {values[tuple(infinite[0])]} cannot be standardized. Make it a number or NaN in a map."
        raise blame(DataError(problem), item if lengths is None else holder(lengths, item))
    return values, lengths


class Moments(NamedTuple):
    """Of the values that are not NaN: one number each, or for vectors one for each place on the last axis.

    `squares` sums their squared distances from the mean. Sums of the values' own squares would cancel out where the
    mean is large, as for timestamps.
    """

    count: Array  # type: ignore[assignment]
    mean: Array
    squares: Array

    @classmethod
    def of(cls, column: Column) -> "Moments":
        values, _ = _finite(column)
        if not values.size:
            return NO_VALUES
        values = values.reshape(-1, *values.shape[1:][-1:])
        count = len(values) - np.isnan(values).sum(0)
        # Measured from one of the values, a constant column has exactly its value as its mean, and no deviation.
        origin = np.nan_to_num(np.fmin.reduce(values, 0))
        with np.errstate(over="ignore", invalid="ignore"):
            distances = values - origin
            mean = np.nansum(distances, 0) / np.maximum(count, 1)
            return cls(count, origin + mean, np.nansum((distances - mean) ** 2, 0))

    def joined(self, other: "Moments") -> "Moments":
        """By the rule of Chan, Golub and LeVeque. Vectors that differ in length are sequences, and get one mean."""
        if self is NO_VALUES or other is NO_VALUES:
            return self if other is NO_VALUES else other
        if self.count.shape != other.count.shape:
            return self._pooled().joined(other._pooled())
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            return Moments(
                count, self.mean + gap * share, self.squares + other.squares + gap * self.count * share * gap
            )

    def _pooled(self) -> "Moments":
        total = NO_VALUES
        for place in zip(*map(np.ravel, self), strict=True):
            total = total.joined(Moments(*place))
        return total

    @property
    def deviation(self) -> Array:
        return np.asarray(np.sqrt(self.squares / np.maximum(self.count, 1)))


NO_VALUES = Moments(np.zeros((), np.int64), np.zeros(()), np.zeros(()))


def standardized(column: Column, moments: tuple[Array, Array]) -> Column:
    """As float32, by a mean and a deviation. Where the deviation is 0, only the mean is taken off."""
    (values, lengths), (mean, deviation) = _finite(column), moments
    if mean.ndim and values.size and values.shape[1:][-1:] != mean.shape:
        raise DataError(
            f"the moments are those of vectors of {len(mean)} numbers, but found {describe(column)}. For sequences, "
            "give one mean and one deviation."
        )
    if values.size:
        values = (values - mean) / np.where(deviation > 0, deviation, 1)
    result: Column = convert(values if lengths is None else Spans.packed(values, lengths), np.dtype(np.float32))
    return result
