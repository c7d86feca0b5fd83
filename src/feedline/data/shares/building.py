"""From a Stream to what reads a rank's share of it, refusing the streams that cannot be read so."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache

from feedline.data.dataset import Dataset
from feedline.data.identity import digest
from feedline.data.shares.blocks import Step
from feedline.data.shares.computing import Computing, Packs
from feedline.data.shares.cursor import Reading, Share, ShareCursor, State, Taken
from feedline.data.shares.keys import seeded, transformed
from feedline.data.shares.laps import Laps
from feedline.data.shares.mixing import Mixing
from feedline.data.shares.records import Leaf, Records
from feedline.data.stream import Run, Stream
from feedline.data.streams import cursors
from feedline.data.streams.cursors import USER_ROWS
from feedline.data.streams.derived import Derived, Filtered, Limited, Repeated, Transformed
from feedline.data.streams.flat_mapped import FlatMappedStream
from feedline.data.streams.mixed import ConcatStream, MixedStream
from feedline.data.streams.packed import PackedStream
from feedline.data.streams.sources import GeneratorStream
from feedline.data.transforms.expansion import FlatMap
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, SourceName
from feedline.plan.batching import Shard
from feedline.plan.permutation import Purpose, derive

# The rows in a block that a worker computes. They are part of the order, and never change.
PACKED_ROWS, BULKY_ROWS = 256, 32

BY_ROWS = 'use shard_by="rows"'


def refusal(stream: Stream, endless: bool) -> str | None:
    """Why ranks cannot read their shares of it: lap after lap if `endless`, or else in whole epochs."""
    for node in stream._walk(lambda node: isinstance(node, Stream)):
        if isinstance(node, GeneratorStream):
            return f"a generator has no pieces to deal to ranks. Write its rows to files with fl.write, or {BY_ROWS}."
        if isinstance(node, Limited):
            return f"limit needs the rows in one order for all ranks. Give the loader steps instead, or {BY_ROWS}."
        if isinstance(node, Transformed) and node._transform._effects.numbers_rows:
            return f"with_index needs the count of all ranks' rows. Use loader.origins to trace rows, or {BY_ROWS}."
        if isinstance(node, Repeated) and (node._times is not None or not endless):
            return f"ranks cannot count the rounds of repeat. Leave it out and give the loader steps, or {BY_ROWS}."
        if isinstance(node, ConcatStream) and not _is_plain(node):
            return (
                "concat deals its sources' pieces as one list, so each must keep its count of rows. Call filter, "
                "flat_map and pack after concat, or join the sources with mix."
            )
    for node in () if endless else stream._walk(lambda node: isinstance(node, Stream)):
        if isinstance(node, Filtered | FlatMappedStream | PackedStream | MixedStream):
            return (
                f"after {node._kind}, no rank knows how many rows it will have, so a whole epoch cannot have equal "
                f"steps. Give the loader steps, or {BY_ROWS}."
            )
    return None


def refuse(problem: str | None) -> None:
    if problem is not None:
        raise ValueError(f'shard_by="files" cannot read this stream: {problem}')


def _is_plain(stream: Stream) -> bool:
    """Whether it has one row for each record."""
    nodes = stream._walk(lambda node: isinstance(node, Stream))
    return not any(isinstance(node, Derived | MixedStream) and not isinstance(node, Transformed) for node in nodes)


def _part_run(run: Run, name: SourceName, *purpose: int) -> Run:
    """A source that has a name keeps its order when others are added or removed."""
    return run.of_source(name, derive(run.seed, *purpose, name if isinstance(name, int) else int(digest(name), 16)))


def records_of(stream: Stream, run: Run, counted: bool) -> Records:
    """Of a plain stream. All transforms get their seeds from the loader's: the rows' keys keep the sources apart."""
    leaves: list[Leaf] = []
    waiting: list[tuple[Stream, Run, list[Transformed]]] = [(stream, run, [])]
    while waiting:
        node, own, later = waiting.pop()
        chain = node._chain(Transformed) if isinstance(node, Transformed) else []
        for link in reversed(chain):
            node, own = link._parent, link._parent_run(own)
        if isinstance(node, ConcatStream):
            parts = enumerate(node._parts)
            waiting += [(part, _part_run(own, number, Purpose.PART), chain + later) for number, part in parts][::-1]
        else:
            leaves.append(Leaf(node, own, seeded(chain + later, run.seed)))
    return Records(leaves, counted)


@dataclass
class Builder:
    """Makes the `Share` of a stream. `records` collects those of all its sources."""

    shuffled_rows: int  # in a window of records
    records: list[Records] = field(default_factory=list)

    def share(self, stream: Stream, run: Run, endless: bool) -> Share:
        """If it is not `endless`, it ends after one lap."""
        chain: list[Derived] = []
        counting = False
        # Sequences come from several blocks, so a later filter, flat_map or pack needs blocks of its own.
        while isinstance(stream, Derived) and not (counting and isinstance(stream, PackedStream)):
            counting = counting or not isinstance(stream, Transformed | Repeated)
            chain.insert(0, stream)
            stream = stream._parent
        own = run
        for link in reversed(chain):
            own, endless = link._parent_run(own), endless or isinstance(link, Repeated)
        share = self._source(stream, own, endless)

        steps: list[Step] = []
        waiting: list[Transformed] = []
        expansions: dict[int, FlatMappedStream] = {}
        last: Derived | None = None
        for link in chain:
            if isinstance(link, Transformed):
                waiting.append(link)
            elif isinstance(link, Filtered | FlatMappedStream | PackedStream):
                expansions |= {len(steps): link} if isinstance(link, FlatMappedStream) else {}
                steps.append(
                    Step(seeded(waiting, run.seed), link._predicate if isinstance(link, Filtered) else link._how)
                )
                waiting, last = [], link
        if last is not None:
            kind = Packs if isinstance(last, PackedStream) else Computing
            share = kind(last, share, steps, _block_rows(steps, last), run, expansions, _row_check(last, run))
        return _Transforming(share, seeded(waiting, run.seed)) if waiting else share

    def _source(self, stream: Stream, run: Run, endless: bool) -> Share:
        if isinstance(stream, PackedStream):
            return self.share(stream, run, endless)
        if isinstance(stream, MixedStream):
            walked = stream._length is not None
            run = replace(run, shuffle=True) if walked else run
            parts = {
                number: self.share(
                    part, _part_run(run, stream._name(number), Purpose.MIX, stream._seed), endless or walked
                )
                for number, part in enumerate(stream._parts)
                if number not in stream._removed
            }
            return Mixing(stream, parts, endless)
        self.records.append(records := records_of(stream, run, False))
        rows = self.shuffled_rows if run.shuffle else cursors.FIXED_READ_ROWS
        return Laps(records, run.seed if run.shuffle else None, rows, endless, _row_check(stream, run))


def _block_rows(steps: Sequence[Step], last: Stream) -> int:
    if any(node._traits.bulky for node in last._walk(lambda node: isinstance(node, Stream))):
        return BULKY_ROWS
    if any(isinstance(step.then, FlatMap) for step in steps):  # all that a block gives is held at once
        return USER_ROWS
    return cursors.FIXED_READ_ROWS if all(callable(step.then) for step in steps) else PACKED_ROWS


def _row_check(stream: Stream, run: Run) -> Callable[[Reading], None]:
    """A rank's own runs tell nothing of the others', so it reads the whole stream, as far as its first row."""

    @cache
    def has_rows(skips: bool) -> bool:
        plain = Run(run.seed, skip=(lambda error: None) if skips else None, batch_rows=USER_ROWS, any_count=True)
        with closing(stream._open(plain, None)) as cursor:
            return any(map(len, iter(lambda: cursor.read(cursors.FIXED_READ_ROWS), None)))

    def check(reading: Reading) -> None:
        if not has_rows(reading.skip is not None):
            raise DataError(f"no piece of {stream._describe()} gives a row, so it cannot fill any step.")

    return check


class _Transforming(Share):
    """Transforms whose work waits until their rows are fetched."""

    def __init__(self, parent: Share, transforms: Sequence[tuple[Transform, int]]) -> None:
        self.parent, self._transforms = parent, transforms

    def start(self, shard: Shard) -> State:
        return self.parent.start(shard)

    def dealt(self, states: Sequence[State], shard: Shard) -> State:
        return self.parent.dealt(states, shard)

    def lap(self, state: State) -> int:
        return self.parent.lap(state)

    def open(self, reading: Reading, state: State, ahead: bool) -> ShareCursor:
        return _TransformCursor(self.parent.open(reading, state, ahead), self._transforms)


class _TransformCursor(ShareCursor):
    def __init__(self, inner: ShareCursor, transforms: Sequence[tuple[Transform, int]]) -> None:
        self._inner, self._transforms = inner, transforms
        self.state = inner.state

    def read(self, count: int) -> Taken | None:
        taken, self.state = self._inner.read(count), self._inner.state
        if taken is None:
            return None
        rows, transforms = taken.rows, self._transforms
        return taken._replace(rows=lambda start, stop: transformed(rows(start, stop), transforms))

    def close(self) -> None:
        self._inner.close()


def own_chunks(stream: Stream, rank: int, ranks: int) -> Generator[Dataset, None, None]:
    """One unshuffled lap of a rank's share. Over all ranks, that is each row once."""
    refuse(refusal(stream, endless=True))
    share = Builder(2 * cursors.FIXED_READ_ROWS).share(stream, Run(), False)
    with closing(share.open(Reading(), share.start(Shard(rank, ranks)), True)) as cursor:
        while (taken := cursor.read(cursors.FIXED_READ_ROWS)) is not None:
            yield taken.rows(0, taken.size)
