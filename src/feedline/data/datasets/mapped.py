"""A dataset with a transform applied."""

from collections.abc import Collection
from dataclasses import replace
from time import perf_counter

from feedline.columns.block import Block, with_uneven
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.datasets.link import Link, Narrowed
from feedline.data.identity import Identity, digest
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.names import Keep, Rename
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError
from feedline.plan.permutation import Purpose, derive


class Mapped(Link):
    """In a chunk of a stream, `arrival` is the transform's request for all rows: their numbers, seed and epochs."""

    def __init__(self, parent: Dataset, transform: Transform, arrival: Request | None = None) -> None:
        super().__init__(parent)
        self._transform = transform
        self._arrival = arrival
        self._traits = parent._traits.then(transform)

    @classmethod
    def checked(cls, parent: Dataset, transform: Transform) -> "Mapped":
        """Tries built-in work on no rows, so that a chain which cannot work fails as it is built."""
        mapped = cls(parent, transform)
        if not mapped._traits.user_code and parent._known_columns():
            try:
                mapped._try_on_no_rows()
            except DataError as error:
                raise ValueError(f"{transform._kind}: {error}") from None
        return mapped

    def __len__(self) -> int:
        return len(self._numbered_by() if self._arrival is None else self._arrival.indices)

    def _asks(self, request: Request) -> tuple[Dataset, Request]:
        effects = self._transform._effects
        # Where bad records are skipped, a fault in a column that is dropped here leaves its row out too.
        parent = self._parent if effects.keeps is None or request.again else self._kept
        if request.uneven and effects.renames:
            request = replace(request, uneven=self._uneven(request))
        return parent, request if request.borrowed == effects.borrows else replace(request, borrowed=effects.borrows)

    def _uneven(self, request: Request) -> tuple[Name, ...]:
        """`request.uneven`, under the names that the parent has."""
        earlier = {new: old for old, new in self._transform._effects.renames.items()}
        return tuple(earlier.get(name, name) for name in request.uneven)

    @cached_property
    def _kept(self) -> Dataset:
        """The parent, without the work for columns that the transform drops."""
        return self._parent if self._traits.user_code else self._parent._only(self._transform._effects.reads)

    def _finish(self, block: Block, request: Request) -> Block:
        started = perf_counter()
        if request.uneven:
            block = with_uneven(block, self._uneven(request))
        block = self._transform._apply(block, self._for_transform(request))
        kind = self._transform._kind
        request.clock[kind] = request.clock.get(kind, 0.0) + perf_counter() - started
        return block

    def _for_transform(self, request: Request) -> Request:
        effects = self._transform._effects
        if self._arrival is not None and (effects.random or effects.numbers_rows or effects.user_code):
            return self._arrival.part(request.indices)
        if effects.random:
            return Request(request.keys, transform_seed(request.seed, self._traits.random), request.epochs)
        return request

    def _keeps_stretches(self, starts: Array, length: int) -> bool:
        effects = self._transform._effects
        return not (effects.random or effects.numbers_rows or effects.user_code)

    def _numbers_of(self, indices: Array) -> Array:
        return self._numbered_by()._numbers_of(indices) if self._arrival is None else self._arrival.indices[indices]

    def _numbered_by(self) -> Dataset:
        """The nearest dataset beneath it that does not take its rows' count and numbers from its parent."""
        node = self._parent
        while type(node) is Mapped and node._arrival is None:
            node = node._parent
        return node

    @property
    def _itemwise(self) -> bool:
        return self._transform._effects.itemwise

    @property
    def _changes_values(self) -> bool:
        return not isinstance(self._transform, Keep | Rename)

    def _narrowed(self, names: Collection[Name], whole: bool) -> Narrowed | None:
        effects = self._transform._effects
        if effects.writes is None:
            return None
        passed = set(names).difference(effects.writes)
        if passed - effects.carried(dict.fromkeys(passed)).keys():
            return None  # such a column is dropped here, but the parent may still have it
        if len(passed) == len(set(names)):
            return Narrowed(names, lambda parent: parent)
        if effects.random or (whole and effects.writes != effects.reads):
            return None
        transform = self._transform if whole else self._transform._making(names)
        needs = passed.union(transform._effects.reads)

        def remake(parent: Dataset) -> Dataset:
            if parent is self._parent and transform is self._transform:
                return self
            # The parent may have further columns now, and one of them the name of a new one.
            return Mapped(
                parent if effects.writes == effects.reads else keeping(parent, needs), transform, self._arrival
            )

        return Narrowed(needs, remake)

    def _identity_after(self, identity: Identity) -> Identity:
        return identity.then(self._transform._kind)

    def _signature_after(self, signature: str) -> str:
        return digest(signature, self._transform._signature())


def keeping(narrowed: Dataset, names: Collection[Name]) -> Dataset:
    """Exactly these columns, of a dataset that `_only` has given."""
    kept = Mapped(narrowed, Keep(tuple(names)))
    kept._kept = narrowed  # it needs no narrowing again
    return kept


def transform_seed(seed: int, number: int) -> int:
    """`number` counts only random transforms, so that adding a plain one changes no random number."""
    return derive(seed, Purpose.TRANSFORM, number)
