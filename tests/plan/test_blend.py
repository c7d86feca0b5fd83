import random
from fractions import Fraction

import numpy as np
import pytest

from feedline.plan.blend import POSITIONS, Blend
from feedline.plan.permutation import laps


def weight_lists():
    rng = random.Random(0)
    yield from ([1], [7, 3], [1, 1, 1], [0, 5, 0], [1000, 1], [2**k for k in range(9)], [1, 1, 2, 3, 5, 8, 13, 21, 34])
    for _ in range(40):
        yield [rng.choice([0, 1, 2, 3, 10, 37]) for _ in range(rng.randint(1, 11))] + [rng.randint(1, 9)]


def test_a_source_is_always_within_two_rows_of_its_share_and_at_it_where_shares_are_whole():
    for weights in weight_lists():
        blend, total = Blend.of([Fraction(weight) for weight in weights]), sum(weights)
        owners, turns = blend.turns(np.arange(3 * total))
        for source, weight in enumerate(weights):
            counts = np.cumsum(owners == source)
            assert np.abs(counts - np.arange(1, 3 * total + 1) * weight / total).max() < 2, weights
            assert counts[total - 1 :: total].tolist() == [weight, 2 * weight, 3 * weight], weights
            assert turns[owners == source].tolist() == list(range(3 * weight)), weights


def test_turns_agree_with_python_s_integers_at_any_position():
    rng = random.Random(1)
    for weights in weight_lists():
        blend = Blend.of([Fraction(weight) for weight in weights])
        positions = [rng.getrandbits(rng.randint(1, 61)) for _ in range(20)] + [2 * POSITIONS - 1]
        for position, owner, turn in zip(positions, *blend.turns(np.array(positions)), strict=True):
            expected = blend.counts(position)
            assert expected[owner] == turn
            expected[owner] += 1
            assert blend.counts(position + 1) == expected


@pytest.mark.parametrize("size", [1, 50, 4096, 4097])
def test_each_lap_is_another_permutation_whichever_positions_are_asked_for(size):
    whole = laps(size, 5, np.arange(3 * size))
    assert all(sorted(lap) == list(range(size)) for lap in whole.reshape(3, size).tolist())
    assert len(set(map(tuple, whole.reshape(3, size).tolist()))) == min(3, size)
    some = np.random.default_rng(0).integers(0, 3 * size, 40)
    assert laps(size, 5, some).tolist() == whole[some].tolist()
