"""The random generators that an order may be drawn from, and their states as JSON."""

import base64
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from feedline.errors import StateError

States = dict[str, Any]

_KINDS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


def global_generators() -> dict[str, Any]:
    return {"random": random, "numpy": np.random, "torch": torch.default_generator}


def own_generators(loader: Any) -> dict[str, Any]:
    """The generators that the loader and its samplers hold, by a path such as "loader.sampler.generator"."""
    found: dict[int, tuple[str, Any]] = {}
    for path, holder in with_samplers(loader):
        for name, value in getattr(holder, "__dict__", {}).items():
            if isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom):  # which has no state
                found.setdefault(id(value), (f"{path}.{name}", value))
    found.pop(id(torch.default_generator), None)
    return dict(found.values())


def with_samplers(holder: Any, path: str = "loader") -> Iterator[tuple[str, Any]]:
    """A loader or sampler and all the samplers inside it, each with its path."""
    yield path, holder
    for name in ("sampler", "batch_sampler"):
        inner = getattr(holder, "__dict__", {}).get(name)
        if inner is not None and inner is not holder:
            yield from with_samplers(inner, f"{path}.{name}")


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


def moved_by(call: Callable[[], Any], generators: Mapping[str, Any]) -> set[str]:
    """Make the call, and name the generators that it has set or drawn from."""
    before = states(generators)
    call()
    return {name for name, state in states(generators).items() if state != before[name]}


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
