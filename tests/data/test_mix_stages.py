"""Mixes whose sources have names, and whose weights change in stages."""

import itertools
import pickle
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import feedline as fl
from feedline.plan.blend import Blend, Stages

STAGES = [(0, {"web": 1, "code": 0}), (10, {"code": 1, "web": 1}), (30, [1, 4])]


def table(values):
    return fl.as_dataset({"x": np.array(values)})


def generated(values):
    return fl.Stream.from_generator(lambda _: ({"x": value} for value in values))


def served(loader):
    return [value for batch in loader for value in batch["x"].tolist()]


@pytest.mark.parametrize("length", [None, 30])
@pytest.mark.parametrize("make", [table, generated])
def test_names_change_no_row_and_appear_in_origins(make, length):
    web, code = make(range(20)), make(range(100, 120))
    named = pickle.loads(pickle.dumps(fl.mix({"web": web, "code": code}, {"code": 1, "web": 2}, length=length)))
    loader = fl.DataLoader(named.keep("x"), 50, shuffle=True)
    rows = served(fl.DataLoader(fl.mix([web, code], [2, 1], length=length), 50, shuffle=True))
    assert loader.origins(0) == [[("web", None, x) if x < 100 else ("code", None, x - 100)] for x in rows]
    assert served(loader) == rows


def test_a_saved_cache_gives_the_names_that_the_sources_have_today(tmp_path):
    for name in ("old", "new"):
        assert fl.mix({name: table([5])}, [1]).cache(tmp_path).origin(0) == [(name, None, 0)]


@pytest.mark.parametrize("make", [table, generated])
def test_an_error_names_the_source(make):
    with pytest.raises(fl.DataError, match='source "code", row 1'):
        served(fl.DataLoader(fl.mix({"web": make([1, 2]), "code": make([3, 400])}, [1, 1]).cast({"x": "int8"}), 2))


@pytest.mark.parametrize("make", [table, generated])
def test_stages_run_on_across_epochs_and_each_source_goes_on_where_it_stopped(make):
    mixed = fl.mix({"web": make(range(26)), "code": make(range(100, 134))}, STAGES, length=20)
    loader = fl.DataLoader(mixed, 6)
    rows = served(loader) + served(loader) + served(loader)
    assert [sum(x < 100 for x in rows[start:stop]) for start, stop in [(0, 10), (10, 30), (30, 60)]] == [10, 10, 6]
    assert sorted(rows) == [*range(26), *range(100, 134)]
    loader.set_epoch(1)
    assert served(loader) == rows[20:40]
    assert served(fl.DataLoader(mixed, 6, steps=10)) == rows


def test_stages_of_endless_streams():
    mixed = fl.mix({"web": generated(range(15)).repeat(), "code": generated(range(100, 10**9))}, STAGES)
    rows = [row["x"] for row in itertools.islice(mixed, 40)]
    assert [x for x in rows if x < 100] == [*range(15), *range(7)]
    assert [x for x in rows if x >= 100] == list(range(100, 118))


def test_a_generator_that_ends_does_not_begin_the_stages_again():
    with pytest.raises(fl.DataError, match='source "web" of the mix has run out'):
        list(fl.mix({"web": generated(range(15)), "code": generated(range(10**9))}, STAGES))


def test_each_stage_has_its_own_pattern_and_the_turns_count_on():
    rng = random.Random(0)
    for _ in range(50):
        starts = [0, *sorted(rng.sample(range(1, 60), 3))]
        blends = [Blend.of([Fraction(rng.randint(0, 9)), Fraction(n + 1, 7), Fraction(1)]) for n in range(4)]
        stages = Stages.of(zip(starts, blends, strict=True))
        sizes = np.diff([*starts, 80])
        expected = np.concatenate([blend.turns(np.arange(size))[0] for blend, size in zip(blends, sizes, strict=True)])
        seen = Counter()
        for position, (owner, turn) in enumerate(zip(*stages.turns(np.arange(80)), strict=True)):
            assert (owner, turn) == (expected[position], seen[owner])
            assert stages.counts(position) == [seen[source] for source in range(3)]
            seen[owner] += 1
        assert [start for start, _ in stages.scaled(8).stages] == sorted({start // 8 for start in starts})


STAGED = fl.mix({"web": table([1]), "code": table([2])}, STAGES, length=4)
NAMED = {"web": table([1]), "code": table([2])}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fl.mix(NAMED, {"web": 1}), r"weights for \['web'\], but the sources are \['web', 'code'\]"),
        (lambda: fl.mix(NAMED, [(0, [1, 1]), (5, {"web": 1})], length=4), "Give each source a weight"),
        (lambda: fl.mix(NAMED.values(), {"web": 1, "code": 1}), "need sources with names"),
        (lambda: fl.mix({0: table([1])}, [1]), "must be text"),
        (lambda: fl.mix(NAMED, [(1, [1, 1])], length=4), "must begin at row 0"),
        (lambda: fl.mix(NAMED, [(0, [1, 1]), (0, [1, 2])], length=4), "each other after the last"),
        (lambda: fl.mix(NAMED, [(0, [1, 1]), (2.5, [1, 2])], length=4), "must be an integer"),
        (lambda: fl.mix(NAMED, [[1, 2], [3, 4]]), "or of stages"),
        (lambda: fl.mix(NAMED, STAGES), 'source "web" does. Give the mix a length'),
        (lambda: fl.mix({**NAMED, "web": generated([1]).repeat().limit(3)}, STAGES), "endless with repeat"),
        (lambda: fl.mix({"web": table([1]), "code": {"y": [1]}}, [1, 1]), 'source "code" has the columns'),
        (lambda: fl.DataLoader(STAGED.keep("x"), 2, shuffle=True), "shuffle=True cannot keep the stages"),
        (lambda: fl.DataLoader(STAGED, 2, weights=[1] * 4), "weights cannot keep the stages"),
        (lambda: fl.mix([STAGED], [1], length=3), "into one mix"),
        (lambda: fl.mix({**NAMED, "web": generated([1])}, STAGES, length=4).repeat(), "Give the loader steps"),
    ],
)
def test_what_cannot_work_is_refused_when_it_is_built(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
