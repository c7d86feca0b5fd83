"""The random generators that a sampler may draw from, and their states as JSON."""

import base64
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from feedline.errors import StateError

States = dict[str, Any]

_KINDS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


def global_generators() -> dict[str, Any]:
    return {"random": random, "numpy": np.random, "torch": torch.default_generator}


def own_generators(loader: Any) -> dict[str, Any]:
    """Those that the loader and its samplers hold, by the way that leads to each."""
    found: dict[int, tuple[str, Any]] = {}
    for path, holder in holders(loader):
        for name, value in getattr(holder, "__dict__", {}).items():
            if isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom):  # which has no state
                found.setdefault(id(value), (f"{path}.{name}", value))
    found.pop(id(torch.default_generator), None)
    return dict(found.values())


def holders(holder: Any, path: str = "loader") -> Iterator[tuple[str, Any]]:
    """It, and the samplers that it wraps."""
    yield path, holder
    for name in ("sampler", "batch_sampler"):
        inner = getattr(holder, "__dict__", {}).get(name)
        if inner is not None and inner is not holder:
            yield from holders(inner, f"{path}.{name}")


def states(generators: Mapping[str, Any]) -> States:
    return {name: _state(generator) for name, generator in generators.items()}


def restore(generators: Mapping[str, Any], saved: States) -> None:
    for name, state in saved.items():
        if name not in generators:
            raise StateError(f"this state was saved with a generator at {name}. Build the loader as it was.")
        generator = generators[name]
        if isinstance(generator, torch.Generator):
            generator.set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        elif hasattr(generator, "setstate"):
            generator.setstate((state[0], tuple(state[1]), state[2]))
        else:
            generator.set_state(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return base64.b64encode(generator.get_state().numpy().tobytes()).decode()
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    return generator.getstate() if hasattr(generator, "getstate") else _plain(generator.get_state(legacy=False))


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state
