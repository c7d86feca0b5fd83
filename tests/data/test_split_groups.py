import random
import warnings
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from feedline.data import series
from tests.advice.advised import advised

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def indices(columns, ratios, **options):
    return [part.column("n").tolist() for part in fl.as_dataset(columns).with_index("n").split(ratios, **options)]


def test_the_parts_for_a_seed_never_change():
    rows = {"g": list("abacdbeefgahhhij"), "y": list("uuuvvuuuvvuuuvuv")}
    assert indices(rows, [2, 1, 1], group="g") == [[1, 4, 5, 8, 9, 11, 12, 13], [0, 2, 10, 15], [3, 6, 7, 14]]
    assert indices(rows, [2, 1], group="g", seed=7) == [[0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 15], [4, 11, 12, 13, 14]]
    assert indices(rows, [2, 1], group="g", stratify="y") == [[0, 1, 2, 4, 5, 8, 9, 10, 11, 12, 13], [3, 6, 7, 14, 15]]
    assert indices(rows, [2, 1], group="g", shuffle=False) == [[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10], [11, 12, 13, 14, 15]]
    many = indices({"g": np.arange(10_000) // 2}, [9, 1], group="g")[1]
    assert (len(many), many[:10:2], sum(many)) == (1000, [16, 70, 74, 92, 106], 5123724)


def test_every_row_is_in_one_part_with_its_group_and_the_sizes_are_within_a_group(monkeypatch):
    warnings.filterwarnings("ignore", "split leaves a part empty")
    monkeypatch.setattr(series, "KEY_ROWS", 16)
    for seed in range(100):
        rng = random.Random(seed)
        groups = [int(rng.expovariate(0.1)) for _ in range(rng.randint(1, 80))]
        rows = {"g": groups, "y": rng.choices("uvw", k=len(groups))}
        ratios = rng.choice([[4, 1], [1, 0, 1], [5, 3, 2], [1, 0]])
        options = rng.choice([{"seed": seed}, {"shuffle": False}]) | rng.choice([{}, {"stratify": "y"}])
        parts = indices(rows, ratios, group="g", **options)
        assert sorted(row for part in parts for row in part) == list(range(len(groups)))
        assert sum(len({groups[row] for row in part}) for part in parts) == len(set(groups))
        for part, ratio in zip(parts, ratios, strict=True):
            assert part == sorted(part)
            assert abs(len(part) - len(groups) * ratio / sum(ratios)) <= (max(Counter(groups).values()) + 2) * bool(
                ratio
            )
        assert indices({**rows, "g": [f"no {-group}" for group in groups]}, ratios, group="g", **options) == parts


def test_stratify_shares_out_each_label_also_a_rare_one_and_many_small_ones():
    groups = np.arange(400) // 4
    sick = (groups % 10 == 0) & (np.arange(400) % 4 == 0)
    for seed in range(5):
        parts = indices({"g": groups, "y": sick}, [4, 1], group="g", stratify="y", seed=seed)
        assert [(len(part), sick[part].sum()) for part in parts] == [(320, 8), (80, 2)]
    assert list(map(len, indices({"g": groups, "y": groups // 2}, [9, 1], group="g", stratify="y"))) == [360, 40]


def test_an_empty_part_warns_unless_its_ratio_is_zero():
    rows = fl.as_dataset({"g": [0, 1] * 6})
    with pytest.warns(UserWarning, match=r"\[12, 0, 0\] rows, since there are too few rows") as caught:
        rows.split([0.98, 0.01, 0.01])
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match='the groups of "g" are too few'):
        rows.split([9, 1], group="g")
    assert list(map(len, rows.split([1, 0]))) == [12, 0]


def test_what_cannot_be_grouped_is_refused():
    rows = fl.as_dataset({"g": ["a", None, "b"]})
    with advised(fl.DataError, 'row 1, column "g"', "fill_missing"):
        rows.split([2, 1], group="g")
    rows = rows.fill_missing({"g": "c"})
    assert list(map(len, rows.split([2, 1], group="g"))) == [2, 1]
    with advised(ValueError, 'no column "h"'):
        rows.split([2, 1], group="h")
    with advised(ValueError, "Leave one of them out"):
        rows.split([2, 1], group="g", stratify="g")
    with advised(ValueError, "Put that after split"):
        rows.random_map(lambda row, rng: row).split([2, 1], group="g")
