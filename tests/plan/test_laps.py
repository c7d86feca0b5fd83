import random
from collections import Counter

import numpy as np
import pytest

from feedline.plan.batching import Shard
from feedline.plan.laps import LANES, UNSHARED, Lap, Span

RECORDS = 40  # in each piece


def records_of(lap, spans):
    found = Counter()
    for span in spans:
        rows = np.arange(span.row, RECORDS)
        found.update((span.first, row) for row in rows[lap.owned(span, rows)].tolist())
        found.update((place, row) for place in range(span.first + 1, span.stop) for row in range(RECORDS))
    return found


@pytest.mark.parametrize("seed", range(40))
def test_dealing_again_and_again_loses_and_repeats_no_record(seed):
    rng = random.Random(seed)
    sizes = np.array([rng.choice([0, 1, 900, 1000, 10**12]) for _ in range(rng.choice([1, 2, 7, 40, 200]))])
    lap = Lap(sizes, rng.randrange(5), rng.choice([None, seed, seed]))
    spans = [Span(0, len(sizes))]
    for _ in range(4):
        world = rng.randint(1, 9)
        lanes = [lap.lanes(lap.dealt(spans, Shard(rank, world))) for rank in range(world)]
        assert max(map(len, lanes)) <= LANES
        dealt = [span for own in lanes for lane in own for span in lane.spans]
        assert records_of(lap, dealt) == records_of(lap, spans)
        spans = [span._replace(row=rng.randint(span.row, RECORDS)) for span in dealt if rng.random() < 0.9]


@pytest.mark.parametrize("pieces", [1, 5, 50, 500])
def test_runs_are_about_equal_in_bytes(pieces):
    lap = Lap(np.full(pieces, 1000), 0, 3)
    counts = [records_of(lap, lap.run(Shard(rank, 4))).total() for rank in range(4)]
    assert counts == pytest.approx([pieces * RECORDS / 4] * 4, rel=1 / UNSHARED)


def test_light_pieces_are_not_shared_and_a_rank_s_run_moves_on_each_lap():
    runs = [Lap(np.arange(100, 200), number, None).run(Shard(1, 3)) for number in range(4)]
    assert runs == [[Span(41, 73)], [Span(73, 100)], [Span(0, 41)], [Span(41, 73)]]


@pytest.mark.parametrize("seed", range(10))
def test_heavy_pieces_are_not_shared_where_a_cut_is_near_their_edge(seed):
    lap = Lap(np.random.default_rng(seed).integers(980, 1020, 24), 0, seed)
    assert [lap.run(Shard(rank, 8)) for rank in range(8)] == [[Span(3 * rank, 3 * rank + 3)] for rank in range(8)]
