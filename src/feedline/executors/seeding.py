"""The global random generators of `random`, NumPy and torch, which a user's code may draw from."""

import pickle
import random
import sys
from collections.abc import Collection

import numpy as np

from feedline.plan.permutation import Purpose, derive

GLOBALS = ("random", "numpy", "torch")


def seed_globals(*parts: int, which: Collection[str] = GLOBALS) -> None:
    """Each generator gets a different seed: all three are Mersenne Twisters, and would else give the same bits."""
    if "random" in which:
        random.seed(derive(*parts, Purpose.GLOBALS, 0))
    if "numpy" in which:
        np.random.seed(divmod(derive(*parts, Purpose.GLOBALS, 1), 1 << 32))
    if "torch" in which and (torch := sys.modules.get("torch")) is not None:
        # torch.manual_seed also visits every kind of accelerator, which takes longer than a small batch.
        torch.default_generator.manual_seed(derive(*parts, Purpose.GLOBALS, 2))


def global_states() -> dict[str, object]:
    """A value for each global generator that has been imported. It changes whenever a number is drawn from it."""
    states: dict[str, object] = {"random": random.getstate()}
    if "numpy.random" in sys.modules:
        states["numpy"] = pickle.dumps(np.random.get_state(legacy=False))
    if (torch := sys.modules.get("torch")) is not None:
        states["torch"] = torch.get_rng_state().numpy().tobytes()
    return states


def drawn_since(states: dict[str, object]) -> list[str]:
    """The names of the global generators that have been used since `global_states` gave this."""
    return [name for name, state in global_states().items() if state != states.get(name, state)]
