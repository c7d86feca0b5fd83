"""Calls and results as bytes."""

import io
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import cloudpickle

from feedline.executors import reducers

APART = 1 << 16  # an array of this many bytes stays out of the pickle, which saves two copies


class Codec:
    """Pickles in which each `resident` object is only a number. Both sides hold the same list.

    With `by_value`, a lambda or a notebook's class travels whole. Otherwise the other side must have it already.
    """

    def __init__(self, resident: Sequence[object], by_value: bool = False) -> None:
        self._resident = resident
        self._places = {id(item): place for place, item in enumerate(resident)}
        self._pickler = _ByValue if by_value else _ByName

    def dumps(self, value: object) -> bytes:
        return self._dump(value, None).getvalue()

    def parts(self, value: object) -> list[memoryview]:
        """The pickle, then the memory of each large array."""
        arrays: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            memory = buffer.raw()
            if len(memory) >= APART:
                arrays.append(memory)
            return len(memory) < APART

        return [self._dump(value, is_small).getbuffer(), *arrays]

    def answer(self, value: object, error: Exception | None) -> list[memoryview]:
        """The parts of a call's `(value, error)`; or, if that has no pickle, of the error that says so."""
        try:
            return self.parts((value, error))
        except Exception as unfit:
            unfit.add_note("Raised as a worker pickled its result. Return plain data, or use num_workers=0.")
            return self.parts((None, unfit))

    def loads(self, data: Any, *arrays: Any) -> Any:
        unpickler = _Unpickler(io.BytesIO(data), buffers=arrays)
        unpickler.resident = self._resident
        return unpickler.load()

    def _dump(self, value: object, is_small: Any) -> io.BytesIO:
        file = io.BytesIO()
        pickler = self._pickler(file, 5, buffer_callback=is_small)
        pickler.places = self._places
        pickler.dump(value)
        return file


def _resident(place: int) -> object:
    """Only a name in a pickle, which `_Unpickler` takes for its own list."""
    raise pickle.UnpicklingError("only a Codec can read this pickle")


def _reduced(value: Any, places: dict[int, int]) -> Any:
    if id(value) in places:
        return _resident, (places[id(value)],)
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None):
        return reducers.tensor(value)
    if isinstance(value, BaseException):
        return reducers.exception(value, Codec(()))
    return NotImplemented


class _ByName(pickle.Pickler):
    places: dict[int, int]

    def reducer_override(self, value: Any) -> Any:
        return reducers.known_class(value) if isinstance(value, type) else _reduced(value, self.places)


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    places: dict[int, int]

    def reducer_override(self, value: Any) -> Any:
        reduced = _reduced(value, self.places)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


class _Unpickler(pickle.Unpickler):
    resident: Sequence[object]

    def find_class(self, module: str, name: str) -> Any:
        if name == "_resident" and module == __name__:
            return self.resident.__getitem__
        return super().find_class(module, name)
