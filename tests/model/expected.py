"""The plain model: the rows of an epoch as lists of dicts, and the comparison of served rows with them.

The model does not copy feedline's shuffles. It asks for each order on a stand-in, a dataset of plain integers, checks
that against the manual, and applies it to its own lists. Where the order of a stream depends on how it was read, and
so cannot be asked for, the model knows which rows must come, which may, and the laws that they keep.
"""

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import accumulate, compress, groupby

import numpy as np

import feedline as fl
from tests.model.user import STRIDE, number

ENDLESS = 400  # the model of an endless stream has at least so many rows
PACKED = {"input_ids", "position_ids", "segment_ids"}


@dataclass(frozen=True, eq=False)
class Row:
    values: dict
    origins: tuple  # of (source name, path, record)
    bad: bool = False  # fetching it raises a DataError


@dataclass(frozen=True)
class Expected:
    """One epoch: `rows` must come, in this order if `ordered`, and each of `maybe` can."""

    rows: list
    ordered: bool
    count: int | None  # of all that come, bad ones included
    maybe: list = ()
    unbounded: bool = False  # any of its rows may come any number of times
    repacked: bool = False  # the tokens are known, but not which of them share a row
    dropped: list = ()  # bad rows that a stream has passed over
    laws: tuple = ()  # functions that assert something of the served rows

    @classmethod
    def of(cls, rows, ordered=True):
        return cls(rows, ordered, len(rows))

    @property
    def certain(self):
        return not (self.maybe or self.unbounded or self.repacked)

    @property
    def possible(self):
        return [*self.rows, *self.maybe]

    @property
    def good(self):
        return [row for row in self.rows if not row.bad]

    def each(self, change):
        return replace(self, rows=list(map(change, self.rows)), maybe=list(map(change, self.maybe)))

    def mapped(self, function):
        return self.each(lambda row: Row(function(row.values), row.origins, row.bad))

    def filtered(self, keep):
        if self.repacked:
            return self.some(None)
        rows, maybe = ([row for row in rows if not row.bad and keep(row.values)] for rows in (self.rows, self.maybe))
        dropped = [*self.dropped, *(row for row in self.rows if row.bad)]
        return Expected(rows, self.ordered, None if maybe else len(rows), maybe, self.unbounded, dropped=dropped)

    def flat_mapped(self, function):
        """For rows that are not packed. `function` gives a list of values."""
        kept = self.filtered(lambda values: True)
        rows, maybe = (
            [Row(values, row.origins) for row in rows for values in function(row.values)]
            for rows in (kept.rows, kept.maybe)
        )
        return replace(kept, rows=rows, maybe=maybe, count=None if kept.maybe else len(rows))

    def some(self, count, unbounded=False):
        """That many of the rows, and it is not known which."""
        return Expected([], False, count, self.possible, self.unbounded or unbounded, self.repacked)

    def first(self, count):
        if self.ordered:
            return Expected.of(self.rows[:count])
        if self.count is not None and self.count <= count:
            return replace(self, dropped=(), laws=())
        return self.some(None if self.count is None else count)

    def at(self, indices):
        if self.ordered:
            return Expected.of([self.rows[index] for index in indices])
        return self.some(len(indices), unbounded=len(set(indices)) < len(indices))

    def named(self, name):
        return self.each(lambda row: Row(row.values, tuple((name, *origin[1:]) for origin in row.origins), row.bad))


def chained(parts, ordered=True):
    counts = [part.count for part in parts]
    return Expected(
        [row for part in parts for row in part.rows],
        ordered and all(part.ordered for part in parts),
        None if None in counts else sum(counts),
        [row for part in parts for row in part.maybe],
        any(part.unbounded for part in parts),
        any(part.repacked for part in parts),
        [row for part in parts for row in part.dropped],
    )


def shuffled(size, epoch, **options):
    """The indices that a loader's `shuffle` or `weights` chooses."""
    if not size:
        return []
    with fl.DataLoader(np.arange(size), size, num_workers=0, **options) as loader:
        order = loader.indices(0, epoch).tolist()
    weights = options.get("weights")
    assert sorted(order) == list(range(size)) if weights is None else all(weights[index] for index in order)
    assert len(order) == size
    return order


def split_parts(labels, ratios, **options):
    """The indices in each part of a split."""
    rows = fl.as_dataset({"index": np.arange(len(labels)), "kind": labels})
    parts = [[row["index"] for row in part] for part in rows.split(ratios, **options)]
    assert sorted(index for part in parts for index in part) == list(range(len(labels)))
    assert all(
        abs(len(part) - len(labels) * ratio / sum(ratios)) < 1 for part, ratio in zip(parts, ratios, strict=True)
    )
    return parts


def group_parts(groups, ratios, **options):
    """The indices in each part of a split by these groups."""
    rows = fl.as_dataset({"index": np.arange(len(groups)), "kind": groups})
    parts = [[row["index"] for row in part] for part in rows.split(ratios, group="kind", **options)]
    assert sorted(index for part in parts for index in part) == list(range(len(groups)))
    assert sum(len({groups[index] for index in part}) for part in parts) == len(set(groups))
    assert all(part == sorted(part) for part in parts)
    return parts


def windows(rows, name, length, stride, by, ordered):
    """Of the column `name`, by which they are also sorted if `ordered`."""
    groups, made = {}, []
    for row in rows:
        groups.setdefault(by and row.values[by], []).append(row)
    for group, own in groups.items():
        own = sorted(own, key=lambda row: row.values[name]) if ordered else own
        for start in range(0, len(own) - length + 1, stride):
            steps = tuple(row.values[name] for row in own[start : start + length])
            made.append(Row({name: steps, **({by: group} if by else {})}, own[start].origins))
    return made


@cache
def turns(weights):
    """Whose turn it is in a mix, for its first several thousand rows."""
    owners = fl.mix([np.full(20 * ENDLESS, owner) for owner in range(len(weights))], weights)
    owners = owners.take(np.arange(len(owners)))
    for owner, weight in enumerate(weights):
        owed = np.arange(1, len(owners) + 1) * weight
        off = np.abs(np.cumsum(owners == owner) * sum(weights) - owed)
        assert off.max() <= sum(weights) * (Fraction(1, 2) if len(weights) == 2 else 2)
    return owners.tolist()


def mixed(parts, weights):
    """Without a length, a mix ends at the first turn of a source that has run out."""
    if any(part.count is None for part in parts):
        return chained(parts).some(None)
    taken, picks = [0] * len(parts), []
    for owner in turns(weights):
        if taken[owner] == parts[owner].count:
            break
        picks.append((owner, taken[owner]))
        taken[owner] += 1
    if all(part.ordered for part in parts):
        return Expected.of([parts[owner].rows[index] for owner, index in picks])
    return _with_shares([part.first(count) for part, count in zip(parts, taken, strict=True)])


@cache
def _walks(sizes, weights, length, seed, epochs):
    """(source, lap, index) for each row of the first epochs of a Dataset that is mixed to a length."""
    sources = [{"owner": np.full(size, owner), "index": np.arange(size)} for owner, size in enumerate(sizes)]
    loader = fl.DataLoader(fl.mix(sources, weights, length=length, seed=seed), length * epochs, steps=1, num_workers=0)
    (batch,) = loader
    taken, walk = [0] * len(sizes), []
    for owner, index in zip(batch["owner"].tolist(), batch["index"].tolist(), strict=True):
        walk.append((owner, taken[owner] // sizes[owner], index))
        taken[owner] += 1
    assert all(owner == turn for (owner, _, _), turn in zip(walk, turns(weights), strict=False))
    assert len(set(walk)) == len(walk), "a row came twice in a lap"
    return walk


def dataset_mixed_to(length, parts, weights, seed, epoch):
    """`parts` give their rows for a lap, which is an epoch to them."""
    if epoch is None:
        return chained([part(None) for part in parts]).some(length, unbounded=True)
    sizes = tuple(part(0).count for part in parts)
    walk = _walks(sizes, weights, length, seed, 8 * (epoch // 8 + 1))[epoch * length :][:length]
    return Expected.of([parts[owner](lap).rows[index] for owner, lap, index in walk])


def stream_mixed_to(length, parts, weights, epoch):
    """Each source goes on where the last epoch stopped, in laps whose order is not known."""
    owners = turns(weights)
    if epoch is None or (epoch + 1) * length > len(owners):
        return chained(list(compress(parts, weights))).some(length, unbounded=True)
    shares, start = [], epoch * length
    for owner, part in enumerate(parts):
        first, count = owners[:start].count(owner), owners[start : start + length].count(owner)
        if part.count is None or not count:
            shares.append(part.some(count, unbounded=True) if count else Expected.of([]))
        else:
            laps = Counter(turn // part.count for turn in range(first, first + count))
            shares.append(chained([replace(part, ordered=False).first(taken) for taken in laps.values()]))
    return _with_shares(shares)


def _with_shares(parts):
    """Where it is not known which rows a source gives, it is still known how many."""
    numbers = [{token // STRIDE for token in _tokens(part.possible)} or _numbers(part.possible) for part in parts]

    def shares(served):
        found = Counter(number(values) for values in served)
        for part, own in zip(parts, numbers, strict=True):
            if sum(map(len, numbers)) == len(set().union(*numbers)) and not found[0] and part.count is not None:
                assert sum(found[n] for n in own) == part.count or any(row.bad for row in part.possible)

    return replace(chained(parts, ordered=False), laws=(shares,))


def packed(documents, length, split, overlap, windows=False):
    """With `windows`, whole documents are fitted a few at a time, and it is not known which."""
    kept = documents.filtered(lambda values: len(values["input_ids"]))
    pack = (lambda rows: _cut(rows, length, overlap)) if split else (lambda rows: _fitted(rows, length))
    if kept.ordered and (split or not windows):
        return replace(Expected.of(pack(kept.rows)), dropped=kept.dropped)

    def sequences(served):
        pieces = [_pieces(values["input_ids"]) for values in served]
        for values, own in zip(served, pieces, strict=True):
            made = _sequence([Row({"input_ids": piece}, ()) for piece in own]).values
            assert all(values[name] == made[name] for name in PACKED & set(values))
            assert 0 < len(values["input_ids"]) <= length
        if not split:
            agree(kept, [{"input_ids": piece} for own in pieces for piece in own], ["input_ids"], ordered=False)
            return
        assert sum(len(values["input_ids"]) < length for values in served) <= 1
        if not overlap:
            whole = {row.values["input_ids"][0]: row.values["input_ids"] for row in kept.possible}
            found = [token for values in served for token in values["input_ids"]]
            begun = [whole[token] for token in found if token in whole]
            assert sorted(token for ids in begun for token in ids) == sorted(found)
            agree(kept, [{"input_ids": ids} for ids in begun], ["input_ids"], ordered=False)

    count = len(pack(kept.rows)) if split and kept.certain else None
    laws = (sequences,)
    if len(kept.possible) == len(documents.possible) and kept.count is not None:
        kept = replace(kept, laws=documents.laws)
    alone = kept.each(lambda row: _sequence([row]))
    return Expected(alone.rows, False, count, alone.maybe, kept.unbounded or overlap > 0, True, kept.dropped, laws)


def _sequence(pieces):
    ids = [piece.values["input_ids"] for piece in pieces]
    values = {
        "input_ids": tuple(token for own in ids for token in own),
        "position_ids": tuple(position for own in ids for position in range(len(own))),
        "segment_ids": tuple(segment for segment, own in enumerate(ids, 1) for _ in own),
    }
    return Row(values, tuple(origin for piece in pieces for origin in piece.origins))


def _cut(rows, length, overlap):
    line = [(index, token) for index, row in enumerate(rows) for token in row.values["input_ids"]]
    sequences = []
    for start in range(0, max(len(line) - overlap, min(len(line), 1)), length - overlap):
        runs = groupby(line[start : start + length], key=lambda pair: pair[0])
        sequences.append([Row({"input_ids": [token for _, token in run]}, rows[index].origins) for index, run in runs])
    return list(map(_sequence, sequences))


def _fitted(rows, length):
    if not rows:
        return []
    lengths = [len(row.values["input_ids"]) for row in rows]
    stand_in = fl.as_dataset({"index": fl.Ragged(np.repeat(range(len(rows)), lengths), [0, *accumulate(lengths)])})
    bins = [list(dict.fromkeys(row["index"].tolist())) for row in stand_in.pack("index", length, split=False)]
    assert sorted(index for members in bins for index in members) == list(range(len(rows)))
    fills = sorted(sum(lengths[index] for index in members) for members in bins)
    assert fills[-1] <= length
    assert len(fills) == 1 or fills[0] + fills[1] > length, "two sequences would fit in one"
    return [_sequence([rows[index] for index in members]) for members in bins]


def _pieces(ids):
    runs = groupby(enumerate(ids), key=lambda pair: pair[1] - pair[0])
    return [tuple(token for _, token in run) for _, run in runs]


def _tokens(rows):
    return [token for row in rows for token in row.values.get("input_ids", ())]


def _numbers(rows):
    return {number(row.values) for row in rows}


def agree(expected, served, columns, ordered=True):
    """Asserts that the served rows are the expected good ones, in these columns."""

    def units(rows):
        if expected.repacked:
            return [token for values in rows for token in values["input_ids"]]
        return [tuple(values[name] for name in columns) for values in rows]

    found = units(served)
    must, may = (units(row.values for row in rows if not row.bad) for rows in (expected.rows, expected.maybe))
    if ordered and expected.ordered:
        assert found == must
    assert not Counter(must) - Counter(found), "rows are missing"
    extra = set(found) - {*must, *may} if expected.unbounded else Counter(found) - Counter(must + may)
    assert not extra, "rows were added, changed or repeated"
    if expected.count is not None and not any(row.bad for row in expected.maybe):
        assert len(served) == expected.count - sum(row.bad for row in expected.rows)
    for law in expected.laws:
        law(served)
