"""The drop-in's state as it is stored: JSON with fixed keys, which also holds the states of the user's objects.

In memory those are pickles, a quick way to copy. None is stored, since loading a checkpoint must run no code of its
own. Values that have no spelling here go under "objects" as they are, for the user's way of saving to deal with.
"""

import base64
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from feedline.errors import StateError
from feedline.executors.messages import Codec
from feedline.loader import state
from feedline.loader.state import Position

_CODEC = Codec(())
_PLAIN = {type(None), bool, int, float, str}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAKERS: dict[str, Any] = {**_COLLECTIONS, "dict": dict, "bytes": base64.b64decode, "tensor": torch.from_numpy}


def frozen(value: Any) -> bytes:
    return _CODEC.dumps(value)


def thawed(pickled: bytes) -> Any:
    return _CODEC.loads(pickled)


def alike(one: Any, other: Any) -> bool:
    """Whether two states are equal in all that JSON can spell."""
    return bool(_spelled(one, []) == _spelled(other, []))


def dump(position: Position, settings: Mapping[str, Any]) -> dict[str, Any]:
    objects: list[Any] = []

    def spell(value: bytes | Exception) -> Any:
        if isinstance(value, Exception):
            raise value
        return {"frozen": _spelled(thawed(value), objects)}

    block = position.block or {}
    own = json.loads(json.dumps(block.get("own"), default=spell))
    saved = state.dump(position._replace(block={**block, "own": own}), settings, as_text=True)
    return {**saved, "objects": tuple(objects) or None}  # torch's distributed checkpoints do not look into a tuple


def load(saved: Any, settings: Mapping[str, Any]) -> Position:
    position = state.load(saved, settings)
    objects = saved.get("objects") or ()

    def freeze(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(freeze, value))
        if not isinstance(value, dict):
            return value
        if "frozen" in value:
            return frozen(_read(value["frozen"], objects))
        return {key: freeze(item) for key, item in value.items()}

    block = position.block or {}
    return position._replace(block={**block, "own": freeze(block.get("own"))})


def _spelled(value: Any, objects: list[Any]) -> Any:
    """JSON in which a dict is a type's name and its content, so that tuples and keys come back as they were."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return [_spelled(item, objects) for item in value]
    if kind is dict:
        return {"dict": [[_spelled(key, objects), _spelled(item, objects)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: _spelled(list(value), objects)}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if kind is torch.Tensor:
        with suppress(TypeError, RuntimeError):  # one that NumPy cannot hold
            return {"tensor": _spelled(value.numpy(), objects)}
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        np.save(file := io.BytesIO(), value)
        return {"array" if kind is np.ndarray else "scalar": _spelled(file.getvalue(), objects)}
    objects.append(value)
    return {"object": len(objects) - 1}


def _read(spelled: Any, objects: Any) -> Any:
    if isinstance(spelled, list):
        return [_read(item, objects) for item in spelled]
    if not isinstance(spelled, dict):
        return spelled
    [(kind, content)] = spelled.items()
    content = _read(content, objects)
    if kind == "object":
        if content >= len(objects):
            raise StateError('this state is damaged: it lacks some of its "objects". Load an earlier checkpoint.')
        return objects[content]
    if kind in ("array", "scalar"):
        array = np.load(io.BytesIO(content))
        return array if kind == "array" else array[()]
    return _MAKERS[kind](content)
