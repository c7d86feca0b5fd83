"""Calls and results as bytes."""

import io
import pickle
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import cloudpickle

MAIN = ("__main__", "__mp_main__")


class WorkerTraceback(Exception):
    """The traceback of an exception in a worker, as text. It is the cause of that exception's copy."""


def _reduce_tensor(value: Any) -> Any:
    """Pickle a tensor as a NumPy array, since torch's own pickling goes through the slow `torch.save`."""
    torch = sys.modules["torch"]
    plain = value.is_cpu and value.layout == torch.strided and not (value.is_nested or value.is_quantized)
    if not plain or value.requires_grad or vars(value):
        return NotImplemented
    back = None
    if not value.is_contiguous():  # keep its memory layout, such as channels_last
        axes = sorted(range(value.ndim), key=value.stride, reverse=True)
        value, back = value.permute(axes).contiguous(), [axes.index(axis) for axis in range(value.ndim)]
    try:
        return _tensor, (value.numpy(force=True), None, back)
    except TypeError:  # NumPy has no bfloat16
        bits = getattr(torch, f"int{8 * value.element_size()}")
        return _tensor, (value.view(bits).numpy(), value.dtype, back)


def _tensor(array: Any, dtype: Any, axes: list[int] | None) -> Any:
    import torch

    value = torch.from_numpy(array)
    value = value if dtype is None else value.view(dtype)
    return value if axes is None else value.permute(axes)


def _reduce_exception(error: BaseException) -> Any:
    """Pickle an exception with its type, attributes and traceback, even if its `__init__` does not take its `args`."""
    text = "".join(traceback.format_exception(error)).rstrip() if error.__traceback__ else None

    def sendable(value: object) -> object:
        try:
            Codec(()).dumps(value)
        except Exception:
            return repr(value)
        return value

    state = {name: sendable(value) for name, value in vars(error).items() if value is not error}
    arguments = _builtin(type(error)).__reduce__(error)[1]  # not `args`, which lacks an OSError's file name
    return _exception, (type(error), tuple(map(sendable, arguments)), state, text)


def _builtin(kind: type[BaseException]) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _exception(kind: Any, arguments: tuple[Any, ...], state: dict[str, Any], text: str | None) -> BaseException:
    error: BaseException = _builtin(kind).__new__(kind, *arguments)
    error.args = error.args or arguments
    with suppress(TypeError):
        _builtin(kind).__init__(error, *arguments)
    vars(error).update(state)
    if text is not None:
        error.__cause__ = WorkerTraceback(f"in a worker process:\n{text}")
    return error


def _reduce_class(kind: type) -> Any:
    """Pickle a local or a notebook's class as a look-up in the other process, where a copy would fail `isinstance`."""
    if kind.__module__ == "builtins" or (
        kind.__module__ not in MAIN and _named(kind.__module__, kind.__qualname__) is kind
    ):
        return NotImplemented
    return _class, (kind.__base__, kind.__module__, kind.__qualname__, id(kind))


def _named(module: str, name: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def _class(base: type, module: str, name: str, address: int) -> type:
    modules = MAIN if module in MAIN else (module,)
    short = name.rpartition(".")[2]  # cloudpickle's copy of a local class has lost the rest
    subclasses: list[type] = type.__subclasses__(base)
    found = [kind for kind in subclasses if kind.__name__ == short and kind.__module__ in modules]
    if not found:
        raise pickle.UnpicklingError(
            f"the class {name} exists in only one process, so its objects cannot travel between a worker and the "
            "main process. Define it before the loader starts."
        )
    # After a fork the class has the same address. Otherwise take the one that the name refers to, or the newest.
    named = _named(module, name)
    return max(reversed(found), key=lambda kind: (id(kind) == address, kind is named))


OUT_OF_BAND_BYTES = 1 << 14  # an array of this many bytes stays out of the pickle, which saves two copies


class Codec:
    """Pickles each `resident` object as its index in that list, of which both processes hold a copy.

    With `by_value`, the code of a lambda or a notebook's class is sent. Otherwise the other process must have it.
    """

    def __init__(self, resident: Sequence[object], by_value: bool = False) -> None:
        self._resident = resident
        self._places = {id(item): place for place, item in enumerate(resident)}
        self._pickler = _ValuePickler if by_value else _NamePickler

    def dumps(self, value: object) -> bytes:
        return self._dump(value, None).getvalue()

    def parts(self, value: object) -> list[memoryview]:
        """The pickle, then the memory of each large array."""
        arrays: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            memory = buffer.raw()
            if len(memory) >= OUT_OF_BAND_BYTES:
                arrays.append(memory)
            return len(memory) < OUT_OF_BAND_BYTES

        return [self._dump(value, is_small).getbuffer(), *arrays]

    def answer(self, value: object, error: Exception | None) -> list[memoryview]:
        """`parts` of a call's `(value, error)`. If that cannot be pickled, the pickling error is sent instead."""
        try:
            return self.parts((value, error))
        except Exception as unpicklable:
            unpicklable.add_note("Raised as a worker pickled its result. Return plain data, or use num_workers=0.")
            return self.parts((None, unpicklable))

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
    """A placeholder in pickles: `_Unpickler` replaces it by a look-up in its list of resident objects."""
    raise pickle.UnpicklingError("only a Codec can read this pickle")


def _reduce(value: Any, places: dict[int, int]) -> Any:
    if id(value) in places:
        return _resident, (places[id(value)],)
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None):
        return _reduce_tensor(value)
    if isinstance(value, BaseException):
        return _reduce_exception(value)
    return NotImplemented


class _NamePickler(pickle.Pickler):
    places: dict[int, int]

    def reducer_override(self, value: Any) -> Any:
        return _reduce_class(value) if isinstance(value, type) else _reduce(value, self.places)


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    places: dict[int, int]

    def reducer_override(self, value: Any) -> Any:
        reduced = _reduce(value, self.places)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


class _Unpickler(pickle.Unpickler):
    resident: Sequence[object]

    def find_class(self, module: str, name: str) -> Any:
        if name == "_resident" and module == __name__:
            return self.resident.__getitem__
        return super().find_class(module, name)
