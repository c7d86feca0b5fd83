"""What is known of how a dataset's rows relate to each other, so that a split of a series cannot leak in silence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from feedline.columns.layout import Name
from feedline.data.transforms.transform import Effects


@dataclass(frozen=True)
class Neighbours:
    overlap: bool = False  # they are windows that share rows
    series: Name | None = None  # the column that tells such windows' groups, between which nothing is shared
    stepped: tuple[Name, ...] = ()  # the columns whose first axis runs along a window
    scattered: bool = False  # a shuffled split chose them, so they did not follow each other
    length: int = 0  # of the windows, if they all have the same

    def steps(self, name: Name) -> int:
        """The windows' length, if it is that of this column's first axis; otherwise 0."""
        return self.length if name in self.stepped else 0

    def then(self, effects: Effects) -> "Neighbours":
        if self.series is None and not self.stepped:
            return self
        series = effects.carried({} if self.series is None else {self.series: None})
        return replace(
            self, series=next(iter(series), None), stepped=tuple(effects.carried(dict.fromkeys(self.stepped)))
        )

    def windowed(self, length: int, overlap: bool, by: Name | None, columns: Iterable[Name]) -> "Neighbours":
        apart = by == self.series if self.overlap else overlap
        stepped = tuple(name for name in columns if name != by)
        return Neighbours(overlap or self.overlap, by if apart else None, stepped, length=length)

    @classmethod
    def joined(cls, parts: Sequence["Neighbours"]) -> "Neighbours":
        series = {part.series for part in parts if part.overlap}
        stepped = tuple(dict.fromkeys(name for part in parts for name in part.stepped))
        scattered = any(part.scattered for part in parts)
        length = parts[0].length if len({part.length for part in parts}) == 1 else 0
        return cls(bool(series), next(iter(series)) if len(series) == 1 else None, stepped, scattered, length)
