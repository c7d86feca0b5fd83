"""A recipe: the code of one random program, drawn from the tables, beside the model of each source that it makes."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

from tests.model.user import KEYS

SOURCES, TRANSFORMS, OPTIONS = {}, {}, {}
MOST_ROWS = 70


@dataclass(frozen=True)
class Entry:
    apply: Callable
    when: Callable
    weight: float


def entry(table, when=lambda *_: True, weight=1.0):
    """Puts a function in a table, under its name.

    `when` gets the function's arguments after the recipe, and says whether it can follow them. A source's or a
    transform's `weight` is its share of the draws, and an option's is its chance.
    """

    def register(function):
        table[function.__name__] = Entry(function, when, weight)
        return function

    return register


@dataclass(frozen=True)
class Source:
    """The model of the Dataset or Stream that the code calls `name`.

    `expect(epoch, shuffle)` gives an `Expected`. The epoch is None where it is not known, as in a round of `repeat`.
    `columns` has each column's type. The model knows no value of a "noise" column, which a random transform fills, or
    of an "unknown" one. "labels" are integers with classes.
    """

    name: str
    expect: Callable
    columns: dict
    stream: bool
    leaves: int = 1  # how many sources it was joined from
    random: bool = False  # feedline refuses to compute it once
    varies: bool = False  # a mix with a length gives it other rows in each epoch
    endless: bool = False
    packed: bool = False
    twins: bool = False  # a row is there twice, with the same random numbers
    overlaps: bool = False  # it has windows that share rows
    longest: int = 0  # of its rows' input_ids
    faults: frozenset = frozenset()  # (path, record) of each bad record that a loader may meet
    skipped: frozenset = frozenset()  # and of each that was left out on the way to a Dataset

    @property
    def vaguest(self):
        """What holds for every epoch and order."""
        return self.expect(None, self.stream)

    @property
    def size(self):
        """A Dataset's length, or about a Stream's."""
        first = self.expect(0, False)
        return len(first.possible) if first.count is None else first.count

    @property
    def has_rows(self):
        """Whether every epoch is sure to have a good row."""
        rows = self.vaguest
        return bool(rows.good or (rows.count and not self.faults))

    @property
    def known(self):
        return [name for name, kind in self.columns.items() if kind not in ("noise", "unknown")]

    def of_type(self, *types):
        """The columns of these types that a transform may change. The others tell the rows apart."""
        return [name for name, kind in self.columns.items() if kind in types and name not in KEYS]


@dataclass
class Recipe:
    rng: random.Random
    lines: list = field(default_factory=list)
    used: set = field(default_factory=set)  # the entries' names
    count: int = 0  # of names given out
    documents: int = 0  # the highest number given out

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def define(self, code, expect, like=None, **traits):
        """Adds a line that makes a source, and gives its model. What `traits` does not say is as in `like`."""
        name = self.fresh("s")
        self.lines.append(f"{name} = {code}")
        if like is None:
            return Source(name, cache(expect), **traits)
        return replace(like, name=name, expect=cache(expect), **traits)

    def call(self, source, code, change, **traits):
        """Adds a call of one of the source's methods, whose model is `change(expected)`."""
        return self.define(f"{source.name}.{code}", lambda *run: change(source.expect(*run)), source, **traits)

    def draw(self, table, *arguments):
        fitting = {name: entry for name, entry in table.items() if entry.when(*arguments)}
        (name,) = self.rng.choices(list(fitting), [entry.weight for entry in fitting.values()])
        self.used.add(name)
        return fitting[name].apply(self, *arguments)

    def source(self, transforms, stream):
        """A new source, and that many transforms of it. A join among them may make a Stream of a Dataset."""
        source = self.draw(SOURCES, stream)
        for _ in range(transforms):
            source = self.draw(TRANSFORMS, source)
        return source
