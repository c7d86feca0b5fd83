"""Comparing batches, and running a loader on all of its ranks in one process."""

import json
from collections.abc import Mapping

import numpy as np

import feedline as fl


def plain(value):
    """A batch as Python values, with its types, so that == compares everything."""
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, [None if item != item else item for item in value.reshape(-1).tolist()]
    if isinstance(value, fl.Ragged):
        return "ragged", plain(value.values), plain(value.offsets)
    if isinstance(value, Mapping):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return "nan" if isinstance(value, float | np.floating) and np.isnan(value) else value


def through_json(state):
    return json.loads(json.dumps(state))


def run_ranks(make, world, state=None):
    """One pass on each rank of `make(shard)`: the batches of each step, and the state after it, which all share."""
    passes = []
    for rank in range(world):
        with make((rank, world)) as loader:
            if state is not None:
                loader.load_state_dict(through_json(state))
            passes.append([(batch, loader.state_dict()) for batch in loader])
    assert len({len(steps) for steps in passes}) == 1, "ranks took unequal steps"
    steps = list(zip(*passes, strict=True))
    for step in steps:
        assert all(saved == step[0][1] for _, saved in step), "ranks hold different states"
    return [[batch for batch, _ in step] for step in steps], [step[0][1] for step in steps]


def real_rows(steps, column="row"):
    """The rows of all ranks in order, without the repeats that fill_last="real" marks."""
    return [
        row
        for step in steps
        for batch in step
        for row in (batch[column][batch["real"]] if "real" in batch else batch[column]).tolist()
    ]
