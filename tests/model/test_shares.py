"""The promises of `shard_by="files"`, over the same random programs: on 1 to 9 ranks, which change several times.

Ranks drift, so the order does not tell which lap a row is from. A random transform does: its numbers depend on the
lap and the record alone. So each row is given such a *mark*, which must come once, and its tokens are made of it.
"""

import os
import pickle
import random
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain, through_json
from tests.model.case import HEADER, SCALES, WARNINGS, Case, Refused
from tests.model.expected import agree
from tests.model.promises import bag, other_workers
from tests.model.recipe import Recipe
from tests.model.test_model import seeds
from tests.model.user import STRIDE, number

QUICK = 10
SMALL = {
    "plan.runs.LANES": [2, 3],
    "plan.laps.LANES": [2, 3],
    "plan.laps.UNSHARED": [1, 2],
    "data.shares.building.PACKED_ROWS": [1, 4],
    "data.shares.building.USER_ROWS": [3],
    "data.shares.computing.MOST_BLOCKS": [2],
    "data.shares.records.DATASET_PIECES": [1, 5],
    "data.streams.cursors.FIXED_READ_ROWS": [5, 16],
    "data.streams.packed.WINDOW": [1, 3],
    "formats.columnar.parquet._CODED_BYTES": [1000],
}

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", f"ignore:{WARNINGS}"),
    pytest.mark.filterwarnings("ignore:.*(that can be read alone|feedline index|^pack (split|truncated|left out))"),
    pytest.mark.parametrize("seed", seeds(os.environ.get("SEEDS", f"0-{QUICK - 1}"))),
]


def drawn(seed, monkeypatch, folder, options, usable):
    """The first of a seed's programs that can be read by files. The others must be refused, with a way out."""
    for attempt in count():
        rng = random.Random(f"{seed} {attempt} {sorted(options)}")
        recipe = Recipe(rng, [HEADER])
        constants = {name: rng.choice(values) for name, values in SMALL.items() if rng.random() < 0.8}
        constants |= {"data.streams.cursors.FIXED_READ_ROWS": rng.choice([5, 16])}
        constants |= SCALES["large_files"][1] if rng.random() < 0.25 else {}
        recipe.used.add("small_reads")
        recipe.lines += [f"monkeypatch.setattr('feedline.{key}', {value})" for key, value in constants.items()]
        model = recipe.source(rng.choice([0, 1, 1, 2, 3, 4]), stream=True)
        if not usable(model):
            continue
        monkeypatch.undo()
        (folder / str(attempt)).mkdir()
        monkeypatch.chdir(folder / str(attempt))
        names = {"__name__": "__main__", "monkeypatch": monkeypatch}
        exec(compile(code := "\n".join(recipe.lines), f"<seed {seed}>", "exec"), names)
        try:
            fl.DataLoader(names[model.name], 1, shard_by="files", **options)
        except ValueError as error:
            if 'shard_by="files" cannot read this stream' not in str(error):
                raise
            continue
        print(f"# seed {seed}\n{code}")
        return rng, model, names[model.name], recipe.used


@pytest.fixture
def patch():
    with pytest.MonkeyPatch.context() as patch:  # not the fixture's, since `drawn` undoes it
        yield patch


def order_options(rng):
    options = {"seed": rng.randrange(4), "shuffle": rng.random() < 0.8, "num_workers": 0, "shard_by": "files"}
    return options | ({"shuffle_buffer": rng.choice([1, 2, 3, 8, 40])} if options["shuffle"] else {})


def some_workers(rng):
    return other_workers(rng) | ({"executor": "processes", "num_workers": 2} if rng.random() < 0.08 else {})


def test_whole_epochs(seed, patch, tmp_path):
    rng, model, source, _ = drawn(seed, patch, tmp_path, {}, lambda model: not model.faults and not model.varies)
    options = order_options(rng) | {"batch_size": rng.randint(1, 4)}
    if "input_ids" in model.columns and rng.random() < 0.4:
        options |= {"bucket_by": "input_ids", "shuffle_buffer": rng.choice([2, 5, 40])}
    alone = Case(seed, model, source, 1, options)
    epoch = rng.randrange(2)
    rows = alone.epoch(epoch)
    agree(alone.expected(epoch), rows, model.known)

    with alone.loader() as loader:
        loader.set_epoch(epoch)
        state = through_json(loader.state_dict())
    served = []
    for changes in reversed(range(rng.randint(1, 4))):
        size = options["batch_size"] if "bucket_by" in options else rng.randint(1, 4)
        case = alone.but(rng.randint(1, 9), batch_size=size, fill_last="real")
        with suppress(Refused):  # where the rows left cannot give every rank a batch
            even = case.but(fill_last=None)
            case = even if rng.random() < 0.5 and even.run(state) else case
        run = case.run(state)  # which asserts equal steps, and one state on all ranks
        assert not bag(case.rows(run.batches, repeats=True)).keys() - bag(rows).keys()
        assert bag(served + case.rows(run.batches)) == bag(rows), "a row is lost, repeated, or has other random numbers"
        if not served:
            with case.loader((case.world - 1, case.world)) as loader:
                assert len(loader) == len(run.steps)
        if len(run.steps) < 2 or not changes:
            break
        step = rng.randrange(len(run.steps) - 1)
        state = run.states[step]
        again = case.but(**some_workers(rng) if case.world < 4 else {}).run(state)
        assert (plain(again.steps), again.states) == (plain(run.steps[step + 1 :]), run.states[step + 1 :])
        served += case.rows(batch for batches in run.steps[: step + 1] for batch in batches)


def marked(row, rng):
    """Tokens of a mark's own, and as many as its record always gets."""
    first = int(rng.integers(1, 1 << 50)) * STRIDE
    return {"input_ids": first + np.arange(1, 2 + number(row) % 7)}


def with_marks(rng, source):
    """The marked source, perhaps packed or mixed with itself; and how many tokens a sequence may repeat."""
    rows, overlap = source.random_map(marked), 0
    if rng.random() < 0.25:
        rows = fl.mix([rows, source.random_map(marked)], [rng.randint(1, 3), 1])
    if rng.random() < 0.25:
        rows = rows.flat_map(lambda row: [{"input_ids": part} for part in np.array_split(row["input_ids"], 2)])
        rows = rows.filter(lambda row: len(row["input_ids"]))
    if (length := rng.choice([0, 0, 3, 7, 9, 20])) and (length < 7 or rng.random() < 0.6):
        overlap = rng.choice([0, 0, 1, 2])
        rows = rows.pack("input_ids", length, split=True, overlap=overlap).keep("input_ids")
        rows = rows.map(lambda row: row if len(row["input_ids"]) == length else None)  # which raises for a short one
    elif length:
        rows = rows.pack("input_ids", rng.choice([4, length]), split=False, too_long="split").keep("input_ids")
    if length and not overlap and rng.random() < 0.3:
        rows = rng.choice([rows.filter(len), rows.pack("input_ids", 5, split=True), fl.mix([rows, rows], [1, 2])])
    return rows, overlap


class Job:
    """Loaders on some ranks, which go on from pass to pass."""

    def __init__(self, source, world, options, states=None):
        self.loaders = [fl.DataLoader(source, shard=(rank, world), **options) for rank in range(world)]
        for loader in self.loaders if states else ():
            loader.load_state_dict(through_json(states))
        self._batches = list(map(_passes, self.loaders))

    def steps(self, count):
        return [[next(batches) for batches in self._batches] for _ in range(count)]

    def states(self):
        return [loader.state_dict() for loader in self.loaders]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for batches, loader in zip(self._batches, self.loaders, strict=True):
            batches.close()
            loader.close()


def _passes(loader):
    while True:
        yield from loader


def tokens_of(steps):
    return [token for step in steps for batch in step for ids in batch["input_ids"] for token in ids.tolist()]


def test_laps(seed, patch, tmp_path):
    rng, model, source, used = drawn(seed, patch, tmp_path, {"steps": 1}, lambda model: model.has_rows)
    options = order_options(rng) | {"batch_size": rng.randint(1, 4), "steps": rng.choice([1, 3, 50])}
    options |= {"gather_state": False, "on_error": "skip"}
    source = source.filter(lambda row: True) if model.faults else source

    # On one rank, the rows are the model's, and the first lap has each once.
    alone, lap = Case(seed, model, source, 1, options), model.vaguest
    mixes = any(name.startswith(("mix", "staged", "named")) or "mix" in name for name in used)
    whole = lap.certain and not (mixes or model.endless or model.packed)
    with Job(source, 1, options) as job:
        rows = alone.rows(batch for (batch,) in job.steps(len(lap.rows) if whole else 5))
    if whole:
        agree(replace(lap, ordered=False), rows[: len(lap.good)], model.known)
    elif not mixes and not model.packed:
        agree(lap.some(None, unbounded=True), rows, model.known)

    rows, overlap = with_marks(rng, source)
    if rng.random() < 0.3:
        options |= {"bucket_by": "input_ids", "shuffle_buffer": rng.choice([2, 5])}
        options |= {"max_tokens": 24, "batch_size": None} if rng.random() < 0.5 else {}
    if rng.random() < 0.3:
        rows = rows.map(lambda row: {**row, "odd": len(row["input_ids"]) % 2, "seconds": len(row["input_ids"]) / 4})
        options |= {"group_by": "odd", "shuffle_buffer": rng.choice([2, 5])}
        options |= {"bucket_by": "seconds", "max_tokens": 6.5} if rng.random() < 0.4 else {}
    with Job(rows, 1, options) as job:
        # Which documents share a sequence depends on the ranks, and so do the marks of the model's own sequences.
        owed = set() if model.packed else set(tokens_of(job.steps(min(model.size, 30))))

    served, states = [], None
    for changes in reversed(range(rng.randint(1, 4))):
        world = rng.randint(1, 9)
        print(f"# on {world} ranks: {options}")
        with Job(rows, world, options, states) as job:
            served += job.steps(rng.randint(0, 6))
            states = job.states()
            ahead = job.steps(3)
            later = job.states()
            while not changes and owed - set(tokens_of(served + ahead)):
                assert len(ahead) < 1500, "rows are lost"
                ahead += job.steps(len(ahead))
        rank = rng.randrange(world)
        with fl.DataLoader(rows, shard=(rank, world), **options | some_workers(rng)) as loader, ExitStack() as stack:
            loader.load_state_dict(through_json(rng.choice([states, states[rank]])))
            loader = stack.enter_context(pickle.loads(pickle.dumps(loader))) if rng.random() < 0.2 else loader
            batches = _passes(loader)
            assert plain(list(islice(batches, 3))) == plain([step[rank] for step in ahead[:3]])
            assert loader.state_dict() == later[rank]

    assert all(len(set(batch.get("odd", [0]))) == 1 for step in served + ahead for batch in step)
    counts = Counter(tokens_of(served + ahead))
    if overlap:  # a sequence's first tokens may have come before, but none of the others
        counts = Counter(
            token for step in served + ahead for batch in step for ids in batch["input_ids"] for token in ids[overlap:]
        )
    assert set(counts.values()) == {1}, "a row or a token came twice in a lap"


def test_a_mix_that_changes_with_the_ranks(seed, patch, tmp_path):
    rng, model, source, _ = drawn(
        seed, patch, tmp_path, {"steps": 2}, lambda model: model.has_rows and not model.faults
    )
    options = order_options(rng) | {"batch_size": rng.randint(1, 4), "steps": 50, "gather_state": False}
    packs = rng.random() < 0.5

    def mixed(weights):
        rows = fl.mix({name: source.random_map(marked) for name in weights}, weights)
        return rows.pack("input_ids", 7, split=True) if packs else rows

    with Job(mixed({"a": 1}), 1, options) as job:
        owed = set() if model.packed else set(tokens_of(job.steps(min(model.size, 8))))
    served, states = [], None
    # A source is removed only where no row is read ahead with its rows, so none may be lost.
    for weights in {"b": 1, "a": 2}, {"a": 1, "b": 2, "c": 1}, {"c": 1, "a": 3} | ({"b": 0} if packs else {}):
        with Job(mixed(weights), rng.randint(1, 5), options) as job:
            for loader in job.loaders if states else ():
                with pytest.warns(UserWarning, match="the mix has changed(?!.*passed over)"):
                    loader.load_state_dict(through_json(states), strict=False)
            served += job.steps(rng.randint(0, 4))
            states, rows = job.states(), sum(sum(loader.consumed.values()) for loader in job.loaders)
            assert packs or rows == sum(len(batch["input_ids"]) for step in served for batch in step)
    with Job(mixed(weights), rng.randint(1, 5), options, states) as job:
        while owed - set(tokens_of(served)):
            assert len(served) < 1500, "rows are lost"
            served += job.steps(len(served) + 1)
    assert max(Counter(tokens_of(served)).values(), default=1) == 1, "a row or a token came twice in a lap"
