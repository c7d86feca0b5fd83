"""The promises, for mixed and packed sources: over seeded random loaders."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from feedline.data.streams import cursors, packed
from tests.batches import plain, run_ranks

SHAPES = ["mix", "mix to a length", "whole", "cut", "mix of cut", "whole of a mix"]
KINDS = ["dataset", "files", "tokens", "generators"]

pytestmark = [pytest.mark.parametrize("kind", KINDS), pytest.mark.parametrize("shape", SHAPES)]


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    """So that a few rows cross the edges of many reads and windows."""
    monkeypatch.setattr(cursors, "FIXED_READ_ROWS", 5)
    monkeypatch.setattr(packed, "WINDOW", 3)


def documents(kind, size, first, rng, folder):
    """A source whose tokens are all different, and the tokens of its rows."""
    lengths = [3 if kind == "tokens" else rng.randint(1, 6) for _ in range(size)]
    ids = [part.tolist() for part in np.split(first + np.arange(sum(lengths)), np.cumsum(lengths))][:-1]
    halves = [half for half in (ids[: size // 2], ids[size // 2 :]) if half]
    paths = [folder / f"{rng.getrandbits(40)}.{'npy' if kind == 'tokens' else 'jsonl'}" for _ in halves]
    if kind == "dataset":
        return fl.as_dataset({"input_ids": fl.Ragged(first + np.arange(sum(lengths)), np.cumsum([0, *lengths]))}), ids
    if kind == "generators" or not size:
        made = fl.Stream.from_generator(lambda odd: ({"input_ids": row} for row in ids[odd::2]), seeds=[0, 1])
        return made.filter(lambda row: row["input_ids"][0] % 5), [row for row in ids if row[0] % 5]
    for path, half in zip(paths, halves, strict=True):
        if kind == "tokens":
            np.save(path, half)
        else:
            path.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in half))
    return fl.stream(paths, fl.Tokens() if kind == "tokens" else None), ids


class Case:
    def __init__(self, shape, kind, seed, folder, **options):
        rng = random.Random(f"{shape} {kind} {seed}")
        sizes = [[0, 1, 3][seed] if seed < 3 and "mix" not in shape else rng.randint(4, 30), rng.randint(4, 12)]
        (one, self.ids), (other, more) = (documents(kind, n, 1 + 1000 * i, rng, folder) for i, n in enumerate(sizes))
        self.known = self.ids + more
        self.length = rng.choice([4, 8, 24]) if shape in ("mix to a length", "mix of cut") else None
        if "cut" in shape:
            one, other = (source.pack("input_ids", 5, split=True) for source in (one, other))
        self.source = fl.mix([one, other], [3, 1], length=self.length, seed=seed) if "mix" in shape else one
        if "whole" in shape:
            self.source = self.source.pack("input_ids", 8, split=False)
        self.world = rng.randint(1, 4)
        self.options = {
            "batch_size": rng.randint(1, 3),
            "shuffle": rng.random() < 0.6,
            "seed": seed,
            "shuffle_buffer": rng.choice([1, 3, 100]),
            "fill_last": "real",
            "num_workers": 0,
            **options,
        }

    def make(self, shard, **changes):
        return fl.DataLoader(self.source, shard=shard, **{**self.options, **changes})


def rows_of(steps):
    batches = [batch for step in steps for batch in step]
    return [ids.tolist() for b in batches for ids, real in zip(b["input_ids"], b["real"], strict=True) if real]


def test_every_token_comes_once_unchanged_and_ranks_take_equal_steps(shape, kind, tmp_path):
    for seed in range(10):
        case = Case(shape, kind, seed, tmp_path)
        steps, _ = run_ranks(case.make, case.world)
        rows = rows_of(steps)
        assert rows == rows_of(run_ranks(case.make, 1)[0]), seed
        assert all(np.asarray(batch["input_ids"][0]).dtype == np.int64 for step in steps for batch in step)
        tokens = Counter(token for row in rows for token in row)
        if "mix" not in shape:
            assert tokens == Counter(token for row in case.ids for token in row), seed
        elif case.length is None:
            assert set(tokens.values()) == {1}, seed
            found = [row for row in case.known if row[0] in tokens]
            assert sum(map(len, found)) == len(tokens), seed
            first, second = sum(row[0] < 1000 for row in found), sum(row[0] > 1000 for row in found)
            assert first == len(case.ids) or second == len(case.known) - len(case.ids), seed
            assert abs(second - len(found) / 4) <= 0.5, seed
        else:
            assert Counter(row[0] < 1000 for row in rows) == {True: case.length * 3 // 4, False: case.length // 4}
            for source in (range(1000), range(1000, 2000)):
                counts = [tokens[token] for row in case.known for token in row if token in source]
                assert max(counts) - min(counts) <= 1, seed
        if isinstance(case.source, fl.Dataset):
            assert len(case.make((0, case.world))) == len(steps), seed


def test_workers_and_prefetch_change_no_batch(shape, kind, tmp_path):
    for seed in range(3, 6):
        case = Case(shape, kind, seed, tmp_path)
        runs = []
        for workers, prefetch in [(0, 4), (None, 4), (3, 1)]:
            loader = case.make(False, num_workers=workers, prefetch=prefetch, executor="threads")
            runs.append([[(plain(batch), loader.state_dict()) for batch in loader] for _ in range(2)])
        assert all(run == runs[0] for run in runs), seed


@pytest.mark.parametrize("steps", [None, 4])
def test_a_state_from_any_step_continues_with_the_next_row_on_any_ranks(shape, kind, steps, tmp_path):
    checked = 0
    for seed in range(3, 5 if steps else 7):
        case = Case(shape, kind, seed, tmp_path, steps=steps)
        second_pass = run_ranks(case.make, case.world)[1][-1]
        whole, states = run_ranks(case.make, case.world, second_pass)
        for number, state in enumerate(states[:-1]):
            expected = rows_of(whole[number + 1 :])
            rest = rows_of(run_ranks(case.make, case.world % 3 + 1, state)[0])
            common = min(len(rest), len(expected)) if steps else None
            assert rest[:common] == expected[:common] != [], (seed, number)
            assert len(json.dumps(state)) < 1000
            checked += 1
    assert checked
