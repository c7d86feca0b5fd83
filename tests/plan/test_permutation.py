import numpy as np
import pytest

from feedline.plan.permutation import derive, draws, permutation

SIZES = [size + extra for size in (4, 64, 4096, 8192, 65536) for extra in (-1, 0, 1)]


def z_score(counts, expected):
    """Pearson's statistic in standard deviations from its mean."""
    freedom = counts.size - 1
    return (((counts - expected) ** 2 / expected).sum() - freedom) / np.sqrt(2 * freedom)


@pytest.mark.parametrize("size", [0, 1, 2, *SIZES])
def test_every_index_comes_once_and_any_part_can_be_computed_alone(size):
    order = permutation(size, derive(size))
    assert np.array_equal(np.sort(order), np.arange(size))
    positions = np.arange(size)[::3]
    assert np.array_equal(permutation(size, derive(size), positions), order[positions])


@pytest.mark.parametrize("size", SIZES)
def test_a_row_is_equally_likely_at_every_position(size):
    bins = min(size, 16)
    positions = np.array([0, size // 2, size - 1])
    rows = np.array([permutation(size, derive(seed, 1), positions) for seed in range(3000)])
    expected = np.bincount(np.arange(size) * bins // size) / size * len(rows)
    for column in rows.T:
        assert z_score(np.bincount(column * bins // size, minlength=bins), expected) < 5.5


@pytest.mark.parametrize("size", SIZES[3:])
def test_neighbours_are_unrelated(size):
    orders = np.array([permutation(size, derive(seed, 2)) for seed in range(max(8, 400_000 // size))])
    left, right = orders[:, :-1].ravel(), orders[:, 1:].ravel()
    gaps = np.bincount((right - left) % size, minlength=size)[1:]
    assert abs(z_score(gaps, len(left) / (size - 1))) < 5
    # A weak network leaves the neighbours' low bits, or their high bits, related.
    for part in (lambda rows: rows % 8, lambda rows: rows * 8 // size):
        members = np.bincount(part(np.arange(size)))
        expected = (np.outer(members, members) - np.diag(members)).ravel() / (size * (size - 1)) * len(left)
        assert z_score(np.bincount(part(left) * 8 + part(right), minlength=64), expected) < 5


def test_all_orders_of_four_rows_are_equally_likely():
    codes = [int(permutation(4, derive(seed)) @ [1, 4, 16, 64]) for seed in range(12_000)]
    counts = np.unique(codes, return_counts=True)[1]
    assert len(counts) == 24
    assert z_score(counts, 500) < 4


def test_keys_do_not_collide_across_seed_and_epoch():
    assert len({derive(seed, epoch) for seed in range(60) for epoch in range(60)}) == 3600


def test_draws_follow_the_weights_and_never_take_a_weight_of_zero():
    weights = np.array([0, 1, 0, 3, 6, 0])
    counts = np.bincount(draws(np.cumsum(weights, dtype=float), derive(0), np.arange(50_000)), minlength=6)
    assert not counts[weights == 0].any()
    assert z_score(counts[weights > 0], weights[weights > 0] * 5000) < 4
