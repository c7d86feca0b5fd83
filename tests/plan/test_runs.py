import random
from collections import Counter

import numpy as np
import pytest

from feedline.plan.permutation import permutation
from feedline.plan.runs import LANES, Windowing, rank_run


def records_of(run, row):
    """(piece, record) for the rest of a run, in the order in which it is served."""
    found = []
    for portion in run.portions(row):
        lanes = portion.run.lanes(portion.window)
        window = [(piece, n) for lane in lanes for piece, start, stop in lane.tolist() for n in range(start, stop)]
        order = permutation(len(window), portion.run.key(portion.window)) if len(lanes) > 1 else range(len(window))
        found += [window[place] for place in order[portion.start : portion.stop]]
    return found


@pytest.mark.parametrize("seed", range(40))
def test_runs_hold_each_record_once_and_are_equal_to_a_row_after_any_changes_of_ranks(seed):
    rng = random.Random(seed)
    counts = np.array([rng.choice([0, 1, 5, 30, 200]) for _ in range(rng.choice([1, 3, 40, 150]))])
    shuffle = rng.random() < 0.8
    windowing = Windowing(rng.choice([2, 50, 1000]), shuffle, not shuffle)
    owed = Counter((piece, n) for piece, count in enumerate(counts.tolist()) for n in range(count))
    worlds, row = [], 0
    for _ in range(4):
        world = rng.randint(1, 9)
        worlds.append([world, row])
        runs = [records_of(*rank_run(counts, seed, windowing, worlds, rank, row)) for rank in range(world)]
        assert Counter(record for run in runs for record in run) == owed
        assert sorted(map(len, runs), reverse=True) == list(map(len, runs))
        assert len(runs[0]) - len(runs[-1]) <= 1
        each = rng.randint(0, len(runs[-1]))
        row += each * world
        owed -= Counter(record for run in runs for record in run[:each])
        assert records_of(*rank_run(counts, seed, windowing, worlds, world - 1, row)) == runs[-1][each:]


def test_ranks_share_only_the_pieces_at_the_ends_of_their_runs():
    counts, windowing = np.full(8 * 64, 1000), Windowing(20_000, True, False)
    runs = [rank_run(counts + np.arange(len(counts)), 0, windowing, [[8, 0]], rank, 0)[0] for rank in range(8)]
    lanes = [[run.lanes(portion.window) for portion in run.portions(0)] for run in runs]
    read = [{piece for window in own for lane in window for piece in lane[:, 0].tolist()} for own in lanes]
    assert sum(map(len, read)) == len(counts) + 7
    assert {len(window) for own in lanes for window in own} == {LANES}
