"""Serve pre-training batches from two token files mixed 70/30, stop on two ranks, and resume on three.

python examples/pretraining.py web.bin code.bin

Each file is Megatron's, with its .idx beside it. The ranks run in this one process, to be compared; in a real job each
process builds one loader, with shard="auto".
"""

import json
import sys
from itertools import islice

import numpy as np

import feedline as fl

CONTEXT, BATCH_SIZE, STEPS = 128, 5, 20


def sequences(path, number):
    """One token longer than the context, and overlapping by one, so that every token but the first is a target."""
    packed = fl.read(path).pack("input_ids", CONTEXT + 1, split=True, overlap=1)
    return packed.map_batches(lambda batch: {**batch, "source": np.full(len(batch["input_ids"]), number)})


# Weights count rows, so packing first makes them count tokens. With a length, the smaller file repeats.
mixed = fl.mix([sequences(sys.argv[1], 0), sequences(sys.argv[2], 1)], [0.7, 0.3], length=100_000, seed=0)
pad = fl.Pad(0, length=CONTEXT + 1, dtype="int64")  # a file's last sequence is short: its padding has segment 0


def job(world, state=None, stop=None):
    """The batches of every rank, step by step, and the state after them."""
    ranks = [fl.DataLoader(mixed, BATCH_SIZE, steps=STEPS, pad=pad, shard=(rank, world)) for rank in range(world)]
    if state is not None:
        for loader in ranks:
            loader.load_state_dict(json.loads(state))
    batches = [batch for step in islice(zip(*ranks, strict=True), stop) for batch in step]
    return batches, json.dumps(ranks[0].state_dict())


def joined(batches, name):
    return np.concatenate([batch[name] for batch in batches])


before, state = job(world=2, stop=8)
after, _ = job(world=3, state=state)
print(f"{len(before) // 2} steps on 2 ranks, a state of {len(state)} bytes, then {len(after) // 3} steps on 3 ranks")

tokens = joined(before + after, "input_ids")
inputs, targets = tokens[:, :-1], tokens[:, 1:]
counts = np.bincount(joined(before + after, "source"))
print(f"inputs {inputs.shape}, targets {targets.shape}; sequences by file: {counts}")

unbroken = joined(job(world=3)[0], "input_ids")[: len(tokens)]
print(f"the same sequences as a job that never stopped: {np.array_equal(tokens, unbroken)}")
