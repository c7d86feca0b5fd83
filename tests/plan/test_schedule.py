import itertools

import numpy as np
import pytest

from feedline.errors import TailError
from feedline.plan import schedule as schedules
from feedline.plan.batching import Shard


def sizes(schedule, world):
    return np.diff(schedule.edge(np.arange(schedule.steps * world + 1))).tolist()


def test_the_last_two_steps_share_their_rows():
    assert sizes(schedules.fixed(0, 25, 4, 3, "even"), 3) == [4, 4, 4, 3, 2, 2, 2, 2, 2]
    assert sizes(schedules.fixed(0, 9, 4, 1, "even"), 1) == [4, 4, 1]
    assert sizes(schedules.fixed(0, 25, 4, 3, "drop"), 3) == [4] * 6
    assert sizes(schedules.fixed(0, 25, 4, 3, "fill"), 3) == [4] * 6 + [1, 0, 0]


def test_batches_under_a_budget_are_split_from_the_end_and_never_merged():
    cuts = np.cumsum([0, 5, 6, 2, 1, 1])
    assert sizes(schedules.listed(0, cuts, 4, "even"), 4) == [5, 2, 2, 2, 1, 1, 1, 1]
    assert sizes(schedules.listed(0, cuts, 4, "drop"), 4) == [5, 6, 2, 1]
    with pytest.raises(TailError, match="15 rows for 16 batches"):
        schedules.listed(0, cuts, 16, "even")


@pytest.mark.parametrize("tail", ["even", "drop", "fill"])
def test_what_remains_depends_only_on_the_position(tail):
    rng = np.random.default_rng(0)
    for world, size, end in itertools.product(range(1, 7), range(2, 6), range(8, 70, 3)):
        cuts = np.cumsum([0, *rng.integers(1, 7, end // 3), 6])
        for plan, given in ((schedules.fixed, (end, size)), (schedules.listed, (cuts,))):
            whole = plan(0, *given, world, tail)
            for step in range(whole.steps):
                position = int(whole.share(Shard(0, world), step, 1).ends[0])
                assert sizes(plan(position, *given, world, tail), world) == sizes(whole, world)[(step + 1) * world :]


def test_a_share_of_a_huge_epoch_holds_only_its_own_rows():
    share = schedules.fixed(0, 10**10, 32, 1024, "even").share(Shard(1023, 1024), 305_000, 2)
    assert share.positions[0] == (305_000 * 1024 + 1023) * 32
    assert len(share.positions) == 64
