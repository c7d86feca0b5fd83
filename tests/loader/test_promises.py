"""Every row once, equal steps, the same batches on any workers, and exact resume: over seeded random loaders."""

import json
import random
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain, real_rows, run_ranks

SOURCES = ["dataset", "filtered dataset", "files", "filtered files", "generators", "chained"]
MODES = ["plain", "buckets", "tokens"]
BUDGET = 24


@dataclass
class Case:
    source: object
    rows: list
    options: dict
    world: int

    def make(self, shard, **changes):
        return fl.DataLoader(self.source, shard=shard, **{**self.options, **changes})


def noise(row, rng):
    return {**row, "noise": int(rng.integers(1 << 30))}


def wanted(row):
    return row["row"] % 3 != 1


def make_source(kind, size, rng, folder):
    rows = [{"row": row, "ids": list(range(rng.randint(1, 9)))} for row in range(size)]
    cuts = [0, *sorted(rng.randint(0, size) for _ in range(2)), size]
    parts = [rows[start:stop] for start, stop in pairwise(cuts)]
    generators = fl.Stream.from_generator(lambda part: parts[part], seeds=range(3))
    if "dataset" in kind:
        source = fl.as_dataset({"row": np.arange(size), "ids": [row["ids"] for row in rows]})
    elif "files" in kind and size:
        paths = [folder / f"{rng.getrandbits(40)}-{number}.jsonl" for number, part in enumerate(parts) if part]
        for path, part in zip(paths, filter(None, parts), strict=True):
            path.write_text("".join(json.dumps(row) + "\n" for row in part))
        source = fl.stream(paths)
    elif kind == "chained":
        source = fl.concat([fl.Stream.from_generator(lambda _: parts[0] + parts[1]), fl.as_dataset(parts[2])])
    else:
        source = generators
    if "filtered" in kind:
        return source.filter(wanted), [row["row"] for row in rows if wanted(row)]
    return source, list(range(size))


def make_case(kind, mode, seed, folder, **fixed):
    rng = random.Random(f"{kind} {mode} {seed}")
    world, batch_size = rng.randint(1, 8), rng.randint(1, 5)
    size = max(0, rng.choice([0, 1, 2, 3]) * world * batch_size + rng.choice([-1, 0, 1, 2, world - 1, world]))
    source, rows = make_source(kind, size, rng, folder)
    if mode == "plain" and rng.random() < 0.5:
        source = source.random_map(noise)
    options = {
        "shuffle": rng.random() < 0.75,
        "seed": rng.randint(0, 3),
        "shuffle_buffer": rng.choice([1, 3, 8, 100]),
        "pad": {"ids": 0},
        "num_workers": 0,
        **rng.choice([{}, {}, {"drop_last": True}, {"fill_last": "real"}]),
        **({"max_tokens": BUDGET} if mode == "tokens" else {"batch_size": batch_size}),
        **({} if mode == "plain" else {"bucket_by": "ids"}),
    }
    return Case(source, rows, {**options, **fixed}, world)


def attempt(make, world, state=None):
    """None where the tail cannot be evened, which the error must then say how to mend."""
    try:
        return run_ranks(make, world, state)
    except ValueError as error:
        if "fill_last" not in str(error) or "drop_last" not in str(error):
            raise
        return None


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SOURCES)
def test_every_row_comes_once_and_ranks_take_equal_steps(kind, mode, tmp_path):
    served = 0
    for seed in range(40):
        case = make_case(kind, mode, seed, tmp_path)
        options, count = case.options, len(case.rows)
        batch_size = options.get("batch_size")
        result = attempt(case.make, case.world)
        if batch_size:
            impossible = count % case.world and (batch_size == 1 or count < case.world)
            assert (result is None) == bool(impossible and not {"drop_last", "fill_last"} & set(options)), seed
        if result is None:
            assert not {"drop_last", "fill_last"} & set(options)
            continue
        served += 1
        steps, _ = result
        seen = real_rows(steps)
        sizes = [len(batch["row"]) for step in steps for batch in step]
        if options.get("drop_last"):
            assert len(set(seen)) == len(seen), seed
            assert set(seen) <= set(case.rows), seed
            assert not batch_size or len(seen) == count - count % (batch_size * case.world), seed
        else:
            assert sorted(seen) == case.rows, seed
        assert all(sizes), seed
        if batch_size:
            whole = sizes if {"drop_last", "fill_last"} & set(options) else sizes[: -2 * case.world]
            assert set(whole) <= {batch_size}, seed
            assert max(sizes, default=0) <= batch_size, seed
        else:
            assert all(batch["ids"].size <= BUDGET for step in steps for batch in step), seed
        if isinstance(case.source, fl.Dataset):
            loader = case.make((case.world - 1, case.world))
            assert len(loader) == len(steps) == len(list(loader)) == len(list(loader)), seed
            for number, step in enumerate(steps):
                assert [case.rows[i] for i in loader.indices(number, epoch=0)] == step[-1]["row"].tolist(), seed
    assert served >= 20


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SOURCES)
def test_workers_and_prefetch_change_no_batch(kind, mode, tmp_path):
    for seed in range(4):
        case = make_case(kind, mode, seed, tmp_path, drop_last=False, fill_last="real", pad=None)
        runs = []
        for workers, prefetch in [(0, 4), (None, 4), (1, 0), (3, 1), (2, 9)]:
            loader = case.make(False, num_workers=workers, prefetch=prefetch, executor="threads")
            runs.append([[(plain(batch), loader.state_dict()) for batch in loader] for _ in range(2)])
        assert all(run == runs[0] for run in runs), seed


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SOURCES)
def test_processes_change_no_batch(kind, mode, tmp_path):
    served = 0
    for seed in range(3):
        case = make_case(kind, mode, seed, tmp_path, drop_last=False, fill_last="real")
        runs = []
        for options in [{}, {"executor": "processes", "num_workers": 1 + seed, "prefetch": seed}]:
            loader = case.make((seed % 2, 2), **options)
            loader.set_epoch(seed)
            runs.append([(plain(batch), loader.state_dict()) for batch in loader])
        assert runs[0] == runs[1], seed
        served += len(runs[0])
    assert served


def check_resumes(case, steps, states, rng, depth):
    """Restores each state but the last, on as many ranks and on another number, and then the states of that run."""
    checked = 0
    for number, state in enumerate(states[:-1]):
        if depth == 1 and number != len(states) // 2 - 1:
            continue
        same, same_states = run_ranks(case.make, case.world, state)
        assert plain(same) == plain(steps[number + 1 :])
        assert [(s["epoch"], s["step"], s["row"]) for s in same_states] == [
            (s["epoch"], s["step"], s["row"]) for s in states[number + 1 :]
        ]

        changes = {"batch_size": rng.randint(1, 5)} if "bucket_by" not in case.options else {}
        options = {**case.options, "drop_last": False, "fill_last": "real", **changes}
        other = Case(case.source, case.rows, options, rng.randint(1, 4))
        rest, rest_states = run_ranks(other.make, other.world, state)
        expected = real_rows(steps[number + 1 :])
        assert real_rows(rest)[: len(expected)] == expected
        assert len(real_rows(rest)) == len(case.rows) - state["row"]
        if "noise" in steps[0][0]:
            assert real_rows(rest, "noise")[: len(expected)] == real_rows(steps[number + 1 :], "noise")
        checked += 1 + (check_resumes(other, rest, rest_states, rng, 1) if depth == 2 else 0)
    return checked


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SOURCES)
def test_a_state_from_any_step_continues_with_the_next_row_on_any_ranks(kind, mode, tmp_path):
    checked = 0
    for seed in range(8):
        case = make_case(kind, mode, seed, tmp_path)
        result = attempt(case.make, case.world)
        if result is None or not result[0]:
            continue
        steps, states = result
        checked += check_resumes(case, steps, states, random.Random(seed), 2)
        assert (states[-1]["epoch"], states[-1]["step"], states[-1]["row"]) == (1, 0, 0)
        if isinstance(case.source, fl.Dataset):
            assert max(len(json.dumps(state)) for state in states) < 1000
    assert checked >= 3


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SOURCES)
def test_steps_run_on_across_epochs_and_resume(kind, mode, tmp_path):
    for seed in range(3):
        case = make_case(kind, mode, seed, tmp_path, steps=4)
        if not case.rows:
            continue
        passes, state = [], None
        for _ in range(3):
            steps, states = run_ranks(case.make, case.world, state)
            assert len(steps) == 4
            assert plain(run_ranks(case.make, case.world, states[1])[0]) == plain(steps[2:]), seed
            passes.append(steps)
            state = states[-1]
        seen = real_rows([step for steps in passes for step in steps])
        for start in range(0, len(seen), len(case.rows)):
            assert set(Counter(seen[start : start + len(case.rows)]).values()) == {1}, seed
        if "batch_size" in case.options:
            assert len(seen) == 12 * case.world * case.options["batch_size"]

        with case.make((0, case.world), num_workers=None) as loader:
            assert len(loader) == 4
            assert [plain(list(loader)) for _ in passes] == [plain([step[0] for step in steps]) for steps in passes]
            loader.set_epoch(1)
            assert plain(list(loader)) == plain([step[0] for step in passes[1]]), seed
