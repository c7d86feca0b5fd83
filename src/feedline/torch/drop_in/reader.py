"""Reads a sampler or an IterableDataset for one pass, and keeps its place by torchdata's protocol if it has that.

An object has the protocol if it has `state_dict` and `load_state_dict`. Its iterator may have it too, or instead. They
are restored in this order: the object's state, `iter`, the iterator's state.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, islice, repeat
from types import GeneratorType
from typing import Any, NamedTuple, Self

from feedline.data.datasets.adapters import has_own_state
from feedline.errors import StateError
from feedline.torch.drop_in import hugging_face
from feedline.torch.drop_in.generators import States, moved_by, restore, states
from feedline.torch.drop_in.stored import alike, frozen, thawed

# Where a pass is: before `iter`, before the first row, under way, or past the last row.
BEFORE, OPEN, DURING, ENDED = "before", "open", "during", "ended"


class Mark(NamedTuple):
    """The states of an object and its iterator after `batches` batches of a pass, or the error of asking for them."""

    batches: int
    phase: str
    states: bytes | Exception | None


def mark_of(holder: Any, iterator: Any, batches: int, phase: str) -> Mark:
    """An error is kept for `state_dict` to raise, so that it cannot stop a loop that wants no state."""
    try:
        own = holder.state_dict() if has_own_state(holder) and holder is not iterator else None
        return Mark(batches, phase, frozen((own, iterator.state_dict() if has_own_state(iterator) else None)))
    except Exception as error:
        error.add_note(f"Raised as the state of the {type(holder).__name__} was taken and pickled.")
        # Many objects set up their state only as they begin, and until then have none to save.
        return Mark(batches, phase, None if phase in (BEFORE, OPEN) else error)


def load_holder(holder: Any, mark: Mark) -> None:
    _load(holder, _states(mark)[0])


def _states(mark: Mark) -> tuple[Any, Any]:
    return thawed(mark.states) if isinstance(mark.states, bytes) else (None, None)


def _load(target: Any, state: Any) -> None:
    if state is None:
        return
    if not has_own_state(target):
        raise StateError(
            f"this state holds what a dataset, sampler or iterator gave from its own state_dict, but the "
            f"{type(target).__name__} in its place has no load_state_dict. Build the loader as it was."
        )
    target.load_state_dict(state)


class Reader:
    """Gives lists of `size` of the holder's items, or with no size the items. It goes on after an exception.

    It calls `iter` in `open`, or else at the first `next`. `mark` is the latest mark, if the protocol is there.
    """

    def __init__(
        self, holder: Any, size: int | None, drop_last: bool, generators: Mapping[str, Any], previous: Self | None
    ) -> None:
        self._holder, self._size, self._drop_last = holder, size, drop_last
        self._generators = generators  # those that the holder may draw from
        self._undrawn: States = {}  # those that `iter` has drawn from on resuming, as they were before
        self._phase = BEFORE
        self._iterator: Any = None
        self._rows: Iterator[Any] = iter(())
        self._whole = True  # False after an exception, when a state would be from the middle of a batch
        self._loaded: Mark | None = None  # until a row is read, since many objects act on a state only then
        self._opening: list[Any] = []  # the states as this pass began
        self._moves = False  # whether the states have been seen to change as rows are read
        self._resumed = False
        self.stateful = has_own_state(holder)
        self.mark: Mark | None = None
        if previous is not None and previous.stateful and previous._holder is holder:
            self.stateful, self._moves = True, previous._moves
            self._iterator = previous._iterator if has_own_state(previous._iterator) else None
            if previous._resumed:  # only now, since the holder may have begun its parts at any time in that pass
                hugging_face.forget_inside(holder)
            if previous._loaded is not None and previous._phase == ENDED:
                self.mark = self._loaded = Mark(0, BEFORE, previous._loaded.states)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._phase != DURING:
            self._start()
        self._whole = False
        size = self._size or 1
        group = list(islice(self._rows, size))
        self._whole = True
        if len(group) < size:
            self._phase = ENDED
            if self._drop_last or not group:
                raise StopIteration
        return group if self._size else group[0]

    def open(self) -> None:
        if self._phase != BEFORE:
            return
        if self._loaded is None:
            self._iterate()
        else:
            before = states(self._generators)
            self._undrawn = {name: before[name] for name in moved_by(self._iterate, self._generators)}
        self._phase = OPEN
        self.stateful |= has_own_state(self._iterator)
        if self.stateful:
            opening = mark_of(self._holder, self._iterator, 0, OPEN)
            self.mark = self._loaded or opening
            self._opening = [opening.states, self.mark.states]

    def take_mark(self, batches: int) -> Mark | None:
        """The mark from which to resume after so many batches. It is an earlier one if this place cannot be saved."""
        if self.stateful and self._whole and self._loaded is None and not (self._phase == DURING and self._loses_rows):
            mark = mark_of(self._holder, self._iterator, batches, self._phase)
            # A state that holds no position, such as only an epoch, resumes by reading again from the opening.
            self._moves |= self._phase == DURING and mark.states not in self._opening
            if self._moves or self._phase != DURING:
                self.mark = mark
        return self.mark

    def resume(self, mark: Mark) -> None:
        self.load_holder(mark)
        self.open()
        self.load_iterator()

    def load_holder(self, mark: Mark) -> None:
        self.stateful, self._resumed, self._moves = True, True, mark.phase == DURING
        self.mark = self._loaded = mark
        if mark.phase == ENDED:
            self._phase = ENDED
        if mark.phase != DURING and hugging_face.forget(self._holder):
            return
        load_holder(self._holder, mark)
        if mark.phase in (BEFORE, ENDED) and (state := _states(mark)[1]) is not None:
            # A finished iterator may be the holder itself, or may hand its state on to it.
            _load(iter(self._holder), state)
            load_holder(self._holder, mark)

    def load_iterator(self) -> None:
        if self._loaded is not None and self._loaded.phase in (OPEN, DURING):
            _load(self._iterator, _states(self._loaded)[1])

    @cached_property
    def _loses_rows(self) -> bool:
        """Whether a state from within the pass would. It then resumes by reading again from the opening."""
        return hugging_face.has_shuffle_buffer(self._holder, self._iterator)

    def _iterate(self) -> None:
        rows = self._iterator = iter(self._holder)
        # chain never asks again an iterator that has ended. It would call `iter` again, which may rewind the user's.
        self._rows = chain(rows if type(rows) is GeneratorType else map(next, repeat(rows)))

    def _start(self) -> None:
        if self._phase == ENDED:
            raise StopIteration
        self.open()
        loaded, self._loaded, self._phase = self._loaded, None, DURING
        if loaded is None:
            return
        self._whole = False
        before = states(self._generators)
        try:
            first = list(islice(self._rows, 1))
        except IndexError:  # Hugging Face's shuffle cannot load a worker's state, here the one from the pass before
            if loaded.phase == DURING or not self._loses_rows:
                raise
            self._begin_again(before)
            return
        hugging_face.forget(self._holder)
        self._rows = chain(first, self._rows)
        if not first and loaded.phase != DURING:
            # Until its first row, many an object reports the end of the pass before. Told that, it yields nothing once.
            after = mark_of(self._holder, self._iterator, 0, ENDED)
            if alike(_states(after), _states(loaded)):
                self._begin_again(before)

    def _begin_again(self, generators: States) -> None:
        restore(self._generators, generators | self._undrawn)
        hugging_face.forget_inside(self._holder)
        self._iterate()
