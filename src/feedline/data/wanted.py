"""Which of a stream's columns will be used, so that a file need not give the others."""

from dataclasses import dataclass

from feedline.columns.layout import Name
from feedline.data.transforms.transform import Effects


@dataclass(frozen=True)
class Wanted:
    """The columns in `only`, or if that is None all, less those in `without`.

    A source may give missing values in any other column. It keeps the names, so every check of them still holds.
    It may give the text columns in `coded` as Arrow's dictionaries, since only a transform that takes those sees them.
    """

    only: frozenset[Name] | None = None
    without: frozenset[Name] = frozenset()
    coded: frozenset[Name] = frozenset()

    def __contains__(self, name: Name) -> bool:
        return name not in self.without and (self.only is None or name in self.only)


def wanted_before(effects: Effects, wanted: Wanted | None) -> Wanted | None:
    """What a transform needs of its input, if `wanted` is needed of its output. None stands for everything."""
    if effects.writes is None and not effects.reads_no_more:
        return None
    after = wanted or Wanted()
    only, without, coded = after.only, after.without, after.coded
    if effects.keeps is not None:
        kept = frozenset(name for name in effects.reads if effects.writes or name in after)
        return Wanted(kept, coded=frozenset() if effects.writes else coded & kept)
    # What it reads is needed even if its result is not: a fault there makes the record a bad one.
    without = without.union(effects.drops).difference(effects.reads)
    coded = coded.union(effects.reads) if effects.takes_dictionaries else coded.difference(effects.reads)
    before = Wanted(None if only is None else only.union(effects.reads), without, coded)
    return None if before == Wanted() else before
