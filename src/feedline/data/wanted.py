"""Which of a stream's columns will be used, so that a file need not give the others."""

from dataclasses import dataclass

from feedline.columns.layout import Name
from feedline.data.transforms.transform import Effects


@dataclass(frozen=True)
class Wanted:
    """The columns in `only`, or if that is None all, less those in `without`.

    A source may give missing values in any other column. It keeps the names, so every check of them still holds.
    """

    only: frozenset[Name] | None = None
    without: frozenset[Name] = frozenset()

    def __contains__(self, name: Name) -> bool:
        return name not in self.without and (self.only is None or name in self.only)


def wanted_before(effects: Effects, wanted: Wanted | None) -> Wanted | None:
    """What a transform needs of its input, if `wanted` is needed of its output. None stands for everything."""
    if effects.writes is None:
        return None
    if effects.keeps is not None:
        return Wanted(frozenset(name for name in effects.reads if effects.writes or wanted is None or name in wanted))
    # What it reads is needed even if its result is not: a fault there makes the record a bad one.
    only, without = (None, frozenset[Name]()) if wanted is None else (wanted.only, wanted.without)
    without = without.union(effects.drops).difference(effects.reads)
    return (
        None if only is None and not without else Wanted(None if only is None else only.union(effects.reads), without)
    )
