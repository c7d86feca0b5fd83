"""The resident objects on their way to other machines, with a list of the files that they read there."""

import io
import os
import pickle
import stat
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle

from feedline.errors import WorkerError

Stamp = tuple[int, ...] | None

_WAY_OUT = (
    "Every node needs the data and the cache folder (FEEDLINE_CACHE) on a shared file system, at the same paths. "
    "Or use fl.stream, or .cache() with no folder, whose rows are sent to the nodes."
)


class Cargo(NamedTuple):
    data: bytes
    stamps: dict[str, Stamp]

    @classmethod
    def of(cls, resident: Sequence[object]) -> "Cargo":
        file = io.BytesIO()
        pickler = _Pickler(file, 5)
        pickler.paths = []
        try:
            pickler.dump(resident)
        except Exception as error:
            error.add_note(
                "Ray needs a pickle of the dataset and of your functions. Open files and connections at their first "
                "use, not before."
            )
            raise
        return cls(file.getvalue(), {path: _stamp(path) for path in pickler.paths})

    def unpack(self, node: str) -> Sequence[object]:
        """The files are checked first: a missing one would pass for deleted, or for bad records to skip."""
        for path, stamp in self.stamps.items():
            if stamp is not None and (found := _stamp(path)) != stamp:
                problem = "cannot see" if found is None else "has a copy with another size or time in place of"
                raise WorkerError(f"the Ray node {node} {problem} {path}. {_WAY_OUT}")
        try:
            resident: Sequence[object] = pickle.loads(self.data)
        except Exception as error:
            error.add_note(
                "Raised as the dataset and your functions were unpickled. Install their modules on every node, or "
                "name them in ray.init(runtime_env=...)."
            )
            raise
        return resident


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    paths: list[str]

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "_files_in_use"):
            self.paths += map(os.fspath, value._files_in_use())
        return super().reducer_override(value)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
