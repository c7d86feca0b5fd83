"""Long runs, and the sample of their orders and states: by files, with named and staged mixes, and after changes.

A run has some legs. Each loads the states that the one before has saved, and takes some steps on its own ranks.
"""

import json
import pickle
import shutil
import warnings
from contextlib import chdir
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import feedline as fl
from tests.stored_sources import plain

STEPS = 3
STAGES = [(0, {"a": 1, "b": 1}), (20, {"a": 1, "b": 3})]


def write_files():
    rows = [{"n": n, "ids": list(range(5 * n, 5 * n + 1 + n * n % 5))} for n in range(900)]
    fl.write(rows[:300], "a/rows.parquet", shards=18)
    fl.write(rows[300:600], "b/rows.jsonl")
    fl.write(rows[600:], "c/rows.jsonl.gz", shards=3)
    Path("d").mkdir()
    for first in 0, 300:
        Path(f"d/rows{first}.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(first, first + 300)))


def noisy(row, rng):
    return {**row, "n": int(rng.integers(1000))}


def mixed(weights, opened=fl.stream, **options):
    names = weights if isinstance(weights, dict) else weights[0][1]
    return fl.mix({name: opened(name) for name in names}, weights, **options)


def packed(rows, split=True):
    return rows.keep("ids").pack("ids", 8, split=split, overlap=int(split)).keep("ids")


def by_files(source, **options):
    return [(world, source, {"shard_by": "files", "shuffle": True, **options}) for world in (3, 3, 2)]


def changed(source, **options):
    legs = [(2, {"a": 1, "b": 1}), (2, {"a": 1, "c": 2}), (3, {"a": 1, "c": 2})]
    return [(world, lambda weights=weights: source(weights), options) for world, weights in legs]


LAPS = {"steps": 1000, "gather_state": False}
RUNS = {
    **{f"epochs of {name}": by_files(lambda name=name: fl.stream(name).random_map(noisy)) for name in "abcd"},
    **{f"laps of {name}": by_files(lambda name=name: fl.stream(name).random_map(noisy), **LAPS) for name in "abcd"},
    "epochs in order": by_files(lambda: fl.concat([fl.stream("a"), fl.stream("b")]), shuffle=False),
    "epochs in buckets": by_files(lambda: fl.stream("a"), bucket_by="ids"),
    "laps in order": by_files(lambda: fl.stream("a"), **LAPS, shuffle=False),
    "laps under a budget": by_files(lambda: fl.stream("b"), **LAPS, bucket_by="ids", max_tokens=8),
    "laps filtered": by_files(lambda: fl.stream("a").filter(lambda row: row["n"] % 3), **LAPS),
    "laps expanded": by_files(lambda: fl.stream("a").flat_map(lambda row: [row] * 2).random_map(noisy), **LAPS),
    "laps cut": by_files(lambda: packed(fl.stream("a")), **LAPS),
    "laps fitted": by_files(lambda: packed(fl.stream("a"), split=False), **LAPS),
    "laps staged": by_files(lambda: packed(mixed(STAGES, lambda name: fl.stream(name).repeat())), **LAPS),
    "laps with a dataset": by_files(lambda: fl.mix([fl.stream("d"), {"n": -np.arange(50)}], [1, 1]), **LAPS),
    "staged dataset": [(world, lambda: mixed(STAGES, fl.read, length=99), {}) for world in (3, 2)],
    "changed dataset": changed(lambda weights: mixed(weights, fl.read)),
    "changed dataset with a length": changed(lambda weights: mixed(weights, fl.read, length=99)),
    "changed stream": changed(mixed, shuffle=True),
    "changed packed stream": changed(lambda weights: packed(mixed(weights)), steps=1000),
    "changed laps": changed(mixed, shard_by="files", shuffle=True, **LAPS),
}


def keyed(rows):
    return rows.map(lambda row: {"n": row["n"], "group": "abc"[row["n"] ** 2 % 7 % 3], "seconds": row["n"] % 11 / 4})


GROUPINGS = {
    "groups": {"group_by": "group"},
    "groups that drop": {"group_by": "group", "drop_last": True, "steps": 1000},
    "groups in buckets": {"group_by": "group", "bucket_by": "seconds", "fill_last": "real"},
    "seconds": {"bucket_by": "seconds", "max_tokens": 4.5},
    "groups in seconds": {"group_by": "group", "bucket_by": "seconds", "max_tokens": 4.5},
}


def by_rows(source, **options):
    return [(world, source, {"shuffle": True, **options}) for world in (2, 2, 3)]


# They have a sample of their own, and read the files of the other.
GROUPED_RUNS = {
    **{f"{name} of a dataset": by_rows(lambda: keyed(fl.read("a")), **how) for name, how in GROUPINGS.items()},
    **{f"{name} of a stream": by_rows(lambda: keyed(fl.stream("a")), **how) for name, how in GROUPINGS.items()},
    **{f"{name} in laps": by_files(lambda: keyed(fl.stream("a")), **how | LAPS) for name, how in GROUPINGS.items()},
    "epochs in seconds": by_files(lambda: keyed(fl.stream("a")), bucket_by="seconds"),
}


def begun_in_groups():
    rows = {"a": [[n] * (n % 4) for n in range(20)], "b": [[n] * (n % 3) for n in range(20)], "g": [0, 1] * 10}
    pads = {("a", "b"): fl.Pad(axis=-1, max_length=2, keep="last")}
    loader = fl.DataLoader(rows, shuffle=True, group_by="g", bucket_by="a", max_tokens=6.5, pad=pads)
    loader.advance(2)
    return loader


def leg(name, number, states):
    """Each rank's batches, and the states after them."""
    world, source, options = (RUNS | GROUPED_RUNS)[name][number]
    options = {"shuffle_buffer": 10 if options.get("shuffle") else 10_000, "seed": 5, **options}
    batches, saved = [], []
    for rank in range(world):
        with (
            warnings.catch_warnings(action="ignore"),
            fl.DataLoader(source(), 3, shard=(rank, world), **options) as own,
        ):
            if states:
                own.load_state_dict(states if "gather_state" in options else states[0], strict=False)
            batches.append(plain(list(islice(own, STEPS))))
            saved.append(own.state_dict())
    return {"batches": batches, "states": saved if "gather_state" in options else saved[:1]}


def played(table):
    runs = {name: [] for name in table}
    for name, legs in runs.items():
        legs += (leg(name, number, legs and legs[-1]["states"]) for number in range(len(table[name])))
    return json.dumps(runs) + "\n"


def write_grouped_sample(folder, files):
    with TemporaryDirectory() as scratch, chdir(shutil.copytree(files, Path(scratch, "copy"))):
        runs = played(GROUPED_RUNS)
    folder.mkdir()
    (folder / "runs.json").write_text(runs)
    (folder / "loader.pickle").write_bytes(pickle.dumps(begun_in_groups(), protocol=5))


def write_sample(folder):
    folder.mkdir()
    with chdir(folder):
        write_files()
        Path("runs.json").write_text(played(RUNS))
