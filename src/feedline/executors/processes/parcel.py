"""The resident objects of a worker that is not forked, and so inherits nothing."""

import io
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle


class Parcel:
    """Among a process's arguments, it arrives as None, and leaves its pickle in `data`.

    Locks and shared values can be pickled only while a process starts. But the pickle has to go by another way,
    since `Process.start` hangs on a large one if the child dies before it has read it.
    """

    def __init__(self, resident: Sequence[object]) -> None:
        self._resident = resident
        self.data = b""

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        try:
            _Pickler(file, 5).dump(self._resident)
            self.data = file.getvalue()
        except Exception as error:
            try:  # a script's function may use a global that has no pickle, and that the worker's import makes anew
                self.data = bytes(ForkingPickler.dumps(self._resident))
            except Exception:
                error.add_note(
                    "Worker processes that are not forked need a pickle of the dataset and of your functions. Open "
                    "files and connections at their first use, not before; or use num_workers=0."
                )
                raise error from None
        return type(None), ()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reducer = ForkingPickler._extra_reducers.get(type(value))  # type: ignore[attr-defined]
        # torch's would move every tensor to /dev/shm, which may be small.
        if reducer is not None and not _is_private(value):
            return reducer(value)
        return super().reducer_override(value)


def _is_private(value: Any) -> bool:
    """Whether it is a tensor, or a tensor's storage, that is not in shared memory."""
    is_shared = getattr(value, "_is_shared", None) or getattr(value, "is_shared", None)  # the first gives no warning
    return is_shared is not None and not is_shared()
