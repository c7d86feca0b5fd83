"""Sources that were built in a loop, by more steps than Python's stack has frames."""

import copy
import json
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.data.datasets import concat

STEPS = 1100


def add_one(row):
    return {"x": row["x"] + 1}


def noisy(row, rng):
    return {"x": row["x"] + rng.random()}


def grown(source, grow, steps=STEPS):
    for step in range(steps):
        source = grow(source, step)
    return source


def pair(step):
    return fl.as_dataset({"x": [2 * step + 2, 2 * step + 3]})


def as_stream(rows):
    return fl.Stream.from_generator(rows.__getitem__, [slice(None)])


TABLE = fl.as_dataset({"x": np.arange(STEPS + 6)})
MIXED = [lambda rows: rows[1:], lambda rows: rows.rename({"x": "y"}), lambda rows: rows.rename({"y": "x"}).keep("x")]
CHAINS = {
    "concat": (lambda: grown(pair(-1), lambda rows, step: fl.concat([rows, pair(step)])), range(2 * STEPS + 2)),
    "slices": (lambda: grown(TABLE, lambda rows, _: rows[1:]), range(STEPS, STEPS + 6)),
    "maps": (lambda: grown(TABLE[:6], lambda rows, _: rows.map(add_one)), range(STEPS, STEPS + 6)),
    "in turns": (lambda: grown(TABLE[:406], lambda rows, step: MIXED[step % 3](rows), 1200), range(400, 406)),
    "stream maps": (lambda: grown(as_stream(TABLE[:6]), lambda rows, _: rows.map(add_one)), range(STEPS, STEPS + 6)),
    "stream filters": (
        lambda: grown(as_stream(TABLE[:9]), lambda rows, step: rows.filter(lambda row: row["x"] != 6 + step % 3)),
        range(6),
    ),
    "stream concat": (
        lambda: grown(as_stream(pair(-1)), lambda rows, step: fl.concat([rows, pair(step)])),
        range(2 * STEPS + 2),
    ),
}


def served(loader):
    return [x for batch in loader for x in batch["x"].tolist()]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.slow
def test_a_long_chain_is_served_resumed_and_pickled(name, tmp_path):
    build, expected = CHAINS[name]
    rows, size = build(), len(expected) // 3
    assert served(fl.DataLoader(rows, size)) == list(expected)
    assert rows.columns == ["x"]
    assert repr(rows).startswith(("Dataset(", "Stream("))
    with fl.DataLoader(rows, size, shuffle=True) as loader:
        first = next(iter(loader))["x"].tolist()
        state = pickle.loads(pickle.dumps(json.loads(json.dumps(loader.state_dict()))))
    resumed = fl.DataLoader(pickle.loads(pickle.dumps(rows)), size, shuffle=True, num_workers=1, executor="processes")
    resumed.load_state_dict(state)
    assert len(resumed.origins(1)) == size
    assert sorted(first + served(resumed)) == list(expected)
    if isinstance(rows, fl.Dataset):
        assert copy.deepcopy(rows).column("x").tolist() == list(expected)
        assert rows.cache(tmp_path, key="1").origin(-1) == rows.origin(-1)


def test_a_flattened_concat_gives_what_the_nested_one_would(monkeypatch):
    def batches():
        rows = grown(pair(-1).random_map(noisy), lambda rows, step: fl.concat([pair(step).random_map(noisy), rows]), 20)
        loader = fl.DataLoader(rows, 5, shuffle=True)
        return served(loader), loader.origins(0), rows._flat is None

    flat = batches()
    monkeypatch.setattr(concat, "NESTED_LEVELS", 1000)
    assert batches() == (*flat[:2], not flat[2])


def test_nesting_that_needs_the_stack_warns_once_before_it_runs_out():
    with pytest.warns(UserWarning, match="one call of concat") as caught:
        rows = grown(pair(-1), lambda rows, step: fl.concat([rows, pair(step)]).keep("x"), 100)
    assert len(caught) == 1
    assert served(fl.DataLoader(rows, 50)) == list(range(202))


def test_a_shuffled_stream_goes_through_many_filters(tmp_path):
    fl.write(fl.as_dataset({"x": np.arange(100)}), tmp_path / "rows.jsonl")
    rows = fl.stream(tmp_path / "rows.jsonl")
    for unwanted in range(60):
        rows = rows.filter(lambda row, unwanted=unwanted: row["x"] != unwanted)
    assert sorted(next(iter(fl.DataLoader(rows, 50, shuffle=True)))["x"]) == list(range(60, 100))
