"""Rows in the order in which they arrive."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, cast

from feedline import arguments
from feedline.columns.layout import Name
from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.pickling import cached_property
from feedline.data.source import Source
from feedline.data.streams.meter import Meter
from feedline.data.transforms import expansion
from feedline.data.transforms.labels import ClassRule
from feedline.data.transforms.packing import Packing
from feedline.data.transforms.transform import Transform
from feedline.data.wanted import Wanted
from feedline.errors import SourceName


@dataclass(frozen=True)
class Run:
    """How a stream is gone through, once."""

    seed: int = 0
    epoch: int = 0
    shuffle: bool = False  # the rows may come in an order that depends on seed and epoch
    threads: bool = False  # the cursor may start threads
    skip: blaming.Skip | None = None  # takes the bad records that a filter meets; without it they raise
    batch_rows: int = 1  # the most rows to give a user's code at once
    any_count: bool = False  # no order depends on how many rows a read gives, so it may give fewer if they are large
    sources: tuple[SourceName, ...] = ()  # which of several joined sources this is, for `Place.within`
    watcher: Callable[[float, bool], None] | None = None  # gets the size from `expect`, and `filtered`
    filtered: bool = False  # the rows go to a filter, and so are held only until it has tested them
    wanted: Wanted | None = None  # the columns that will be used, if not all
    meter: Meter | None = None  # follows the outermost mix
    rounds: tuple[int, ...] = ()  # under `repeat`, where `epoch` is a hash: the real epoch, and each repeat's round
    uneven: tuple[Name, ...] = ()  # as in `Request`, for rows that are computed as they are read

    def expect(self, size: float) -> None:
        """A source calls this before a read, with about how many bytes that will take."""
        if self.watcher is not None:
            self.watcher(size, self.filtered)

    def of_source(self, name: SourceName, seed: int) -> "Run":
        return replace(self, seed=seed, sources=(*self.sources, name), meter=None)


class Cursor(Protocol):
    """A place in a stream. What it gives must depend only on the run, its state and the counts asked for."""

    @property
    def stride(self) -> int | None:
        """How many rows are worth reading at once, if any count will do; None where a user's code makes them."""

    def read(self, count: int) -> Dataset | None:
        """The next rows, as a chunk in which lazy work is still undone; None at the end.

        There are fewer than `count`, or none, only after a filter, at an end, before an error that comes next, or
        where the run takes `any_count`.
        """

    def state(self) -> Any:
        """JSON, from which `Stream._open` continues with the very next row."""

    def close(self) -> None: ...


def pieces_of(cursor: Cursor, count: int) -> Iterator[Dataset]:
    """The rows of `cursor.read(count)`: in several chunks, read one by one, if the cursor has a method `pieces`.

    Reading less at a time would not do, since the order of a shuffled stream depends on the counts that are asked for.
    """
    return cursor.pieces(count) if hasattr(cursor, "pieces") else one_piece(cursor, count)


def one_piece(cursor: Cursor, count: int) -> Iterator[Dataset]:
    if (chunk := cursor.read(count)) is not None:
        yield chunk


class Stream(Source):
    """Rows in the order in which they arrive: lazy, immutable, reusable and picklable, with no `len`.

    Make one with `fl.stream` or `Stream.from_generator`. Nothing is opened until it is iterated.

    >>> numbers = Stream.from_generator(lambda seed: ({"n": n} for n in range(100)))
    >>> list(numbers.filter(lambda row: row["n"] % 2).limit(2))
    [{'n': 1}, {'n': 3}]
    """

    _kind_name = "Stream"
    _kind = ""  # of a stream that is made from others, as loader states name it

    @abstractmethod
    def _open(self, run: Run, state: Any | None) -> Cursor:
        """A cursor at the start, or at a `state`."""

    @property
    def _seeks(self) -> bool:
        """Whether opening it at a state is quick. If not, it is read again from its start."""
        return False

    @property
    def _lazy_random(self) -> int:
        """How many random transforms a chunk may still have to apply. Those before a filter have been applied."""
        return 0

    def _signature(self) -> str:
        """For a stream that is made of no others: it changes whenever its rows visibly may have."""
        return str(self._identity())

    @staticmethod
    def from_generator(make: Callable[[Any], Iterable[Any]], seeds: Iterable[Any] = (0,)) -> "Stream":
        """A stream of the rows that `make(seed)` yields.

        Args:
            make: Called anew for each pass, and to resume; it must then yield the same rows.
            seeds: One copy runs for each, concurrently, and they take turns to give a row. A seed may be any value,
                such as a file's name.

        >>> list(Stream.from_generator(lambda letter: letter * 2, seeds="ab"))
        ['a', 'b', 'a', 'b']
        """
        from feedline.data.streams.sources import GeneratorStream

        return GeneratorStream(arguments.function("make", make), seeds)

    def filter(self, fn: Callable[[Any], object]) -> "Stream":
        """The rows for which `fn(row)` is true. Every rank runs it, and all that comes before it, on every row.

        Args:
            fn: Gets each row, as in `map`.

        >>> list(Stream.from_generator(lambda seed: "a1b").filter(str.isalpha))
        ['a', 'b']
        """
        from feedline.data.streams.derived import Filtered

        return Filtered(self, arguments.function("fn", fn))

    def flat_map(self, fn: Callable[[Any], Iterable[Any]] | expansion.Expansion) -> "Stream":
        """Replace each row by the rows of `fn(row)`, which may be none. Each keeps the origin of the row that gave it.

        Rows that `fn` yields are taken as they are needed, so one row may give more than memory holds. Where a loader
        skips bad records, a row on which `fn` raises a `DataError` gives none, unless it had given 4 MB before.
        With `shard_by="files"`, all that 64 rows give is held at once.

        Args:
            fn: Gets each row, as in `map`, and returns a list of rows or yields them. Or a `feedline.lm.Chat`.

        >>> list(Stream.from_generator(lambda seed: ["a b", "", "c"]).flat_map(str.split))
        ['a', 'b', 'c']
        """
        from feedline.data.streams.flat_mapped import FlatMappedStream

        return FlatMappedStream(self, expansion.checked(fn))

    def limit(self, n: int) -> "Stream":
        """The first rows: the same ones, shuffled or not.

        Args:
            n: How many, at most.

        >>> list(Stream.from_generator(lambda seed: "abc").limit(2))
        ['a', 'b']
        """
        from feedline.data.streams.derived import Limited

        return Limited(self, arguments.whole("n", n))

    def repeat(self, times: int | None = None) -> "Stream":
        """The rows several times over, with new random numbers each time.

        Args:
            times: How often. By default, without end.

        >>> list(Stream.from_generator(lambda seed: "ab").repeat().limit(5))
        ['a', 'b', 'a', 'b', 'a']
        """
        from feedline.data.streams.derived import Repeated
        from feedline.data.streams.mixed import refuse_stages

        refuse_stages(self, "repeat", "Give the loader steps, with which it runs on across epochs.")
        return Repeated(self, arguments.whole_or_none("times", times))

    def __iter__(self) -> Iterator[Any]:
        for chunk in self._chunks():
            yield from chunk

    @property
    def columns(self) -> list[Name]:
        """The names of the columns. Finding them reads the first row.

        >>> Stream.from_generator(lambda seed: [{"x": 1, "y": 2}]).columns
        ['x', 'y']
        """
        return next((chunk.columns for chunk in self._chunks(1) if len(chunk)), [])

    def __repr__(self) -> str:
        return f"Stream({self._describe()})"

    def _describe(self) -> str:
        """What it reads, and its transforms, without opening it."""
        return type(self).__name__

    def _chunks(self, count: int | None = None) -> Iterator[Dataset]:
        with closing(self._open(Run(any_count=count is None), None)) as cursor:
            number = 0
            while (chunk := cursor.read(count or self._stride(cursor, number, 1))) is not None:
                yield chunk
                number += 1

    def _stride(self, cursor: Cursor, number: int, least: int) -> int:
        """How many rows to ask for in the read of this number, where any count will do.

        A user's filter runs as the rows are read, so there the reads begin small, and the first rows come soon.
        """
        stride = cursor.stride or 1
        return max(least, min(stride, least << min(number, 32)) if self._filters else stride)

    @cached_property
    def _filters(self) -> bool:
        return any(isinstance(source, Stream) and source._kind in ("filter", "flat_map") for source in self._walk())

    def _then(self, transform: Transform) -> Self:
        from feedline.data.streams.derived import Transformed

        return cast(Self, Transformed(self, transform))

    def _packed(self, how: Packing) -> Self:
        from feedline.data.streams.packed import PackedStream

        return cast(Self, PackedStream(self, how))

    def _fitted_classes(self, names: Sequence[Name], rule: ClassRule) -> dict[Name, tuple[Any, ...]]:
        raise ValueError(
            "a Stream cannot know its labels in advance. List them, encode_labels(name, classes=[...]), or give the "
            ".classes of a sample, such as fl.as_dataset(list(stream.limit(100_000))).encode_labels(name)."
        )

    def _fitted_moments(self, names: Sequence[Name]) -> dict[Name, tuple[Any, Any]]:
        raise ValueError(
            "a Stream cannot know its moments in advance. Give it those of a sample: standardize(names, "
            "fl.as_dataset(list(stream.limit(100_000))).standardize(names).moments)."
        )
