"""The global random generators of a worker, which a user's code may draw from."""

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
