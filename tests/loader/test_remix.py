"""Changing a mix in mid-run, with `load_state_dict(strict=False)`."""

import json
import pickle
import random
import warnings
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain, through_json

NAMES = ["a", "b", "c", "d", "z"]
DOCUMENTS = 400

pytestmark = pytest.mark.filterwarnings("ignore:these files have only", "ignore:shuffle_buffer alone")


@pytest.fixture(autouse=True)
def _small_reads(monkeypatch):
    monkeypatch.setattr("feedline.data.streams.cursors.FIXED_READ_ROWS", 7)
    monkeypatch.setattr("feedline.data.streams.packed.WINDOW", 3)
    monkeypatch.setattr("feedline.data.shares.building.PACKED_ROWS", 5)
    monkeypatch.setattr("feedline.data.shares.building.USER_ROWS", 5)


def tokens(name, index):
    """Each tells its source and its document."""
    return [NAMES.index(name) * 100_000 + index * 10 + place for place in range(1 + index % 3)]


def name_of(token):
    return NAMES[token // 100_000]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")

    def written(name, count=DOCUMENTS, parts=1):
        paths = [folder / f"{name}-{count}-{part}-of-{parts}.jsonl" for part in range(parts)]
        for path, indices in zip(paths, np.array_split(range(count), parts), strict=True):
            if not path.exists():
                path.write_text("".join(json.dumps({"ids": tokens(name, int(index))}) + "\n" for index in indices))
        return paths

    return written


def passes(row):
    return row["ids"][0] // 10 % 4 != 1


ABOVE = {
    "nothing": lambda mix: mix,
    "map": lambda mix: mix.map(dict).keep("ids"),
    "filter": lambda mix: mix.filter(passes).keep("ids"),
    "flat_map": lambda mix: mix.flat_map(lambda row: [{"ids": [token]} for token in row["ids"].tolist()]),
    "split": lambda mix: mix.pack("ids", 5, split=True),
    "fit": lambda mix: mix.filter(passes).pack("ids", 5, split=False),
}


def flat(batches):
    return [token for batch in batches for ids in batch["ids"] for token in ids.tolist()]


class Run:
    """A training run on some ranks, which is built anew from its states."""

    def __init__(self, make):
        self.make, self.served, self.loaders, self.warned = make, [], [], []

    def states(self):
        states = [through_json(loader.state_dict()) for loader in self.loaders]
        if states and "shard_by" not in states[0]["settings"]:
            assert all(state == states[0] for state in states)
            return states[0]
        return states

    def restart(self, weights, world, strict=False):
        states, self.weights = self.states(), weights
        self.close()
        self.loaders = [self.make(weights, (rank, world)) for rank in range(world)]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for loader in self.loaders if states else ():
                loader.load_state_dict(states, strict=strict)
        self.warned += [str(warning.message) for warning in caught]
        self.running = [iter(loader) for loader in self.loaders]

    def take(self, steps):
        batches = []
        for _ in range(steps):
            for rank, loader in enumerate(self.loaders):
                if (batch := next(self.running[rank], None)) is None:
                    self.running[rank] = iter(loader)
                    batch = next(self.running[rank])
                batches.append(batch)
        self.served += flat(batches)
        return plain(batches)

    @property
    def consumed(self):
        counts = [loader.consumed for loader in self.loaders]
        if "shard_by" not in self.loaders[0].state_dict()["settings"]:
            return counts[0]
        return {name: sum(own[name] for own in counts) for name in counts[0]}

    def close(self):
        for loader in self.loaders:
            loader.close()


@pytest.mark.parametrize("seed", range(12, 24))
def test_each_source_goes_on_where_it_stopped_through_any_changes(seed, files):
    rng = random.Random(seed)
    kind = ["dataset", "rows", "rows", "rows", "files", "files"][seed % 6]
    above = rng.choice(["nothing", "map"] if kind == "dataset" else list(ABOVE))
    length, endless = rng.choice([None, 24]), rng.random() < 0.5
    shuffle = kind != "dataset" and rng.random() < 0.5
    options = {"shuffle": shuffle, "num_workers": rng.choice([0, 0, 1])}
    options |= {"steps": rng.choice([4, 50])} if kind == "files" or length or rng.random() < 0.5 else {}
    options |= {"bucket_by": "ids"} if kind != "dataset" and rng.random() < 0.15 else {}
    options |= {"shuffle_buffer": 6} if shuffle or "bucket_by" in options or (kind == "files" and length) else {}
    options |= {"shard_by": "files", "gather_state": False} if kind == "files" else {}
    if kind == "files" and above in ("filter", "fit"):
        above = "split"  # a filter's blocks have a size that no test can shrink

    def source(name):
        rows = (fl.read if kind == "dataset" else fl.stream)(files(name, 3 * DOCUMENTS, 4 if kind == "files" else 1))
        return rows.repeat() if endless and kind == "rows" else rows

    def make(weights, shard):
        mix = fl.mix({name: source(name) for name in weights}, weights, length=length)
        return fl.DataLoader(ABOVE[above](mix), 2, shard=shard, **options)

    run, unused = Run(make), ["c", "d"]
    run.restart({"a": 3, "b": 1}, rng.randint(1, 3))
    for _ in range(4):
        run.take(rng.choice([0, 1, 3, 8]))
        weights = {name: rng.randint(0, 3) for name in rng.sample(list(run.weights), len(run.weights))}
        if len(weights) > 1 and rng.random() < 0.35:
            weights.popitem()
        if unused and rng.random() < 0.5:
            weights[unused.pop()] = 2
        weights[next(iter(weights))] += 1
        before = run.consumed
        run.restart(weights, rng.randint(1, 3))
        if not any("passed over" in message for message in run.warned):
            assert run.consumed.items() >= before.items()

        # A strict resume from a later state, or a pickle, gives the same batches as going on.
        run.take(rng.choice([0, 1, 2]))
        twin = Run(make)
        twin.loaders = [pickle.loads(pickle.dumps(loader)) for loader in run.loaders]
        if rng.random() < 0.7:
            twin.restart(weights, len(run.loaders), strict=True)
        twin.running = list(map(iter, twin.loaders))
        assert twin.consumed == run.consumed
        steps = rng.choice([0, 3])
        assert twin.take(steps) == run.take(steps)
        assert twin.consumed == run.consumed
        twin.close()

    remaining = list(run.weights)
    run.restart({**dict.fromkeys(remaining, 0), "z": 1}, len(run.loaders))
    run.take(70 // len(run.loaders) + 25)
    assert {name_of(token) for token in run.served[-20:]} == {"z"}
    assert [token for token, count in Counter(run.served).items() if count > 1] == []
    lossy, consumed = any("passed over" in message for message in run.warned), run.consumed
    run.close()
    assert not lossy or above not in ("nothing", "map") or "bucket_by" in options
    for name in remaining:
        own = sorted(token for token in run.served if name_of(token) == name)
        if kind == "files" or (kind == "dataset" and length):  # the order of the source's documents is not known
            indices = sorted({token % 100_000 // 10 for token in own})
            assert lossy or len(indices) == consumed[name]
        else:
            indices = range(consumed[name])
        documents = [tokens(name, index) for index in indices]
        expected = [t for ids in documents if above not in ("filter", "fit") or passes({"ids": ids}) for t in ids]
        assert set(own) <= set(expected) if lossy else own == expected


@pytest.mark.filterwarnings("ignore:the mix has changed")
@pytest.mark.parametrize("seed", range(60))
def test_so_it_does_where_a_source_runs_out_near_the_change(seed):
    rng = random.Random(seed)
    sizes, above = {name: rng.randint(1, 25) for name in "abc"}, rng.choice(list(ABOVE))
    options = {"shuffle": True, "shuffle_buffer": rng.choice([2, 8, 50])} if rng.random() < 0.5 else {}

    def documents(name):
        return [{"ids": np.array(tokens(name, index))} for index in range(sizes[name])]

    def make(names):
        sources = {name: fl.Stream.from_generator(documents, [name]) for name in names}
        mix = fl.mix(sources, [rng.randint(1, 3) for _ in names])
        return fl.DataLoader(ABOVE[above](mix), 2, num_workers=0, **options)

    loader, served = make("ab"), []
    for names in rng.choice([["ab", "abc"], ["abc", "ac"], ["a", "ac"], ["ca", "a"]]):
        served += flat(islice(iter(loader), rng.randint(0, 5)))
        if loader.epoch:
            break
        state, loader = through_json(loader.state_dict()), make(names)
        loader.load_state_dict(state, strict=False)
    else:
        served += flat(loader)
    assert len(set(served)) == len(served)
    own = sorted(token for token in served if name_of(token) == "a")
    every = [t for row in documents("a") if above not in ("filter", "fit") or passes(row) for t in row["ids"].tolist()]
    if above in ("nothing", "map") or "b" in names:
        assert own == every[: len(own)]


def loader_of(sources, weights, length=None, above=lambda mix: mix, **options):
    mix = fl.mix({name: sources[name] for name in weights}, weights, length=length)
    return fl.DataLoader(above(mix), 4, num_workers=0, **options)


def changed(old, steps, new, match="the mix has changed"):
    """The tokens of the old loader's first steps; the new one goes on after them."""
    served = flat(islice(batches := iter(old), steps))
    with pytest.warns(UserWarning, match=match):
        new.load_state_dict(through_json(old.state_dict()), strict=False)
    batches.close()
    return served


def shares(served):
    return Counter(name_of(token) for token in served if token % 10 == 0)


@pytest.fixture(params=["read", "stream"])
def sources(request, files):
    return {name: getattr(fl, request.param)(files(name, 40)) for name in NAMES}


@pytest.fixture
def streams(files):
    return {name: fl.stream(files(name, 60, 3)) for name in NAMES}


def test_the_new_weights_apply_at_once_and_the_warning_lists_what_changed(sources):
    old, new = loader_of(sources, {"a": 3, "b": 1}, 40), loader_of(sources, {"c": 3, "a": 1}, 40)
    listed = (
        r"""source "c" was added; source "b" was removed; the weights were {'a': 0.75, 'b': 0.25}, and are now {'c'"""
    )
    assert shares(changed(old, 4, new, listed)) == {"a": 12, "b": 4}
    assert (new.step, new.consumed) == (4, {"a": 12, "b": 4, "c": 0})
    assert shares(flat([new.peek(4)])) == {"a": 1, "c": 3}
    assert sorted(origin[0][0] for origin in new.origins(0, 1)) == ["a", "c", "c", "c"]
    assert [shares(flat(new)), shares(flat(new))] == [{"a": 6, "c": 18}, {"a": 10, "c": 30}]
    assert new.consumed == {"a": 28, "b": 4, "c": 48}
    with pytest.raises(ValueError, match="changed at step 4 of epoch 0"):
        new.peek(3, 0)
    new.set_epoch(0)
    if isinstance(sources["a"], fl.Dataset):
        with pytest.raises(fl.StateError, match='source "b", which was removed'):
            list(new)


@pytest.mark.parametrize("steps", [None, 100])
def test_without_a_length_the_epoch_goes_on_until_a_source_runs_out_and_the_next_begins_anew(sources, steps):
    new = loader_of(sources, {"a": 1, "b": 0, "c": 1}, steps=steps)
    served = changed(loader_of(sources, {"a": 3, "b": 1}, steps=steps), 8, new)
    rest = [token for token in flat(new) + flat(new) if token % 10 == 0]
    firsts = [token for token in served if token % 10 == 0] + rest[:32]
    assert sorted(firsts) == [tokens(n, i)[0] for n, count in [("a", 40), ("b", 8), ("c", 16)] for i in range(count)]
    assert rest[32:112] == [tokens(name, index)[0] for index in range(40) for name in "ac"]
    assert new.consumed == dict(shares(served + rest))


def test_stages_keep_their_rows_of_the_run(sources):
    def staged(stages):
        return fl.DataLoader(fl.mix({"a": sources["a"], "b": sources["b"]}, stages, length=40), 4)

    new = staged([(0, [0, 1]), (10, [1, 1]), (32, [0, 1])])
    served = changed(staged([(0, [1, 0]), (20, [1, 3])]), 4, new, "then {'a': 0.0, 'b': 1.0} from row 32")
    assert [shares(served), shares(flat(new))] == [{"a": 16}, {"a": 8, "b": 16}]


@pytest.mark.parametrize("buffer", [5, 10_000], ids=["windows", "one window"])
@pytest.mark.parametrize("weights", [{"a": 1, "b": 3}, {"a": 3, "b": 1}])
@pytest.mark.parametrize("repeat", [False, True])
def test_a_shuffled_window_loses_only_the_rows_of_a_removed_source(weights, buffer, repeat, streams):
    def loader(weights):
        above = (lambda mix: mix.repeat(2).with_index("n")) if repeat else (lambda mix: mix)
        return loader_of(streams, weights, above=above, shuffle=True, shuffle_buffer=buffer)

    new = loader({"a": 1})
    served = changed(loader(weights), 3, new)
    rest = flat(new)
    assert {name_of(token) for token in rest} == {"a"}
    if buffer > 60:  # all of the epoch had been read
        assert rest == [token for token in flat(loader(weights))[len(served) :] if name_of(token) == "a"]
    else:
        every = [token for index in range(60) for token in tokens("a", index)]
        assert sorted(token for token in served + rest if name_of(token) == "a") == sorted(every * (1 + repeat))
    assert shares(flat(new)) == {"a": 60 * (1 + repeat)}


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_buffer": 5}])
def test_every_source_can_be_replaced(streams, options):
    new = loader_of(streams, {"c": 1}, steps=15, **options)
    changed(loader_of(streams, {"a": 1}, steps=15, **options), 3, new)
    assert shares(flat(new)) == {"c": 48}


@pytest.mark.parametrize("options", [{}, {"shard_by": "files"}])
def test_a_source_of_no_weight_is_removed_without_passing_over_a_row(options, streams):
    def loader(weights):
        return loader_of(streams, weights, None, ABOVE["split"], shuffle=True, shuffle_buffer=3, steps=50, **options)

    changed(loader({"a": 1, "b": 1}), 2, loader({"a": 1}), "passed over.*keep the source with a weight of 0")
    paused = loader({"a": 1, "b": 0})
    changed(loader({"a": 1, "b": 1}), 2, paused)
    changed(paused, 6, loader({"a": 1}), r"^(?!.*passed over)")


def test_a_source_with_random_transforms_changes_no_row_of_the_open_window(streams):
    def loader(weights):
        def above(mix):
            return mix.random_map(lambda row, rng: {**row, "draw": rng.random()}).filter(lambda row: row["draw"] < 0.5)

        noisy = {**streams, "c": streams["c"].random_map(lambda row, rng: row)}
        return loader_of(noisy, weights, above=above, shuffle=True, shuffle_buffer=10)

    new = loader({"a": 1, "c": 1})
    changed(loader({"a": 1}), 1, new)
    assert plain(list(islice(new, 3))) == plain(list(loader({"a": 1}))[1:4])


def test_a_name_that_comes_back_is_a_new_source(sources):
    without, again = loader_of(sources, {"a": 1}), loader_of(sources, {"a": 1, "b": 1})
    changed(loader_of(sources, {"a": 1, "b": 1}), 1, without)
    changed(without, 1, again, 'source "b" was added')
    assert sorted(flat([next(iter(again))]))[-3:] == tokens("b", 0) + tokens("b", 1)
    assert again.consumed == {"a": 8, "b": 4}


def test_worker_processes_serve_a_changed_mix(sources):
    def loader(weights, **options):
        return fl.DataLoader(fl.mix({name: sources[name].map(dict) for name in weights}, weights), 4, **options)

    alone, forked = loader({"b": 1, "c": 2}, num_workers=0), loader({"b": 1, "c": 2}, num_workers=2)
    for new in alone, forked:
        changed(loader({"a": 1, "b": 1}), 2, new)
    assert plain(list(forked)) == plain(list(alone))


def test_a_state_from_before_the_change_takes_the_change_back(sources):
    new, fresh = loader_of(sources, {"a": 1, "b": 3}), loader_of(sources, {"a": 1, "b": 3})
    changed(loader_of(sources, {"a": 1, "b": 1}), 2, new)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        new.load_state_dict(fresh.state_dict(), strict=False)
    assert new.state_dict() == fresh.state_dict()
    assert plain(list(new)) == plain(list(fresh))


TABLES = {name: fl.as_dataset({"ids": [tokens(name, index) for index in range(20)]}) for name in NAMES}
STREAMS = {name: fl.concat([table, fl.Stream.from_generator(lambda _: ())]) for name, table in TABLES.items()}
EVEN, OTHER = {"a": 1, "b": 1}, {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("sources", "options", "changes", "message"),
    [
        (TABLES, {"shuffle": True}, {}, "After the loader's shuffle=True, no count tells"),
        (TABLES, {"bucket_by": "ids"}, {}, "After the loader's bucket_by"),
        (TABLES, {"above": ABOVE["filter"]}, {}, "filter or pack each source before it"),
        (TABLES, {"above": ABOVE["split"]}, {}, "filter or pack each source before it"),
        (TABLES, {"above": lambda mix: mix.cache()}, {}, "saved from 40 rows"),
        (TABLES, {}, {"sources": {**TABLES, "b": TABLES["c"]}}, 'source "b" has changed'),
        (TABLES, {"length": 8}, {"length": 9}, "the mix's length was 8, and is now 9"),
        (STREAMS, {}, {"seed": 1}, "seed was 0 and is now 1"),
        (STREAMS, {}, {"above": ABOVE["map"]}, "transforms were"),
        (STREAMS, {"above": lambda mix: mix.limit(9)}, {"above": lambda mix: mix.limit(8)}, r"was \[limit\(9\)\]"),
        (STREAMS, {"above": lambda mix: mix.filter(passes).repeat()}, {"weights": {"a": 1}}, "with a weight of 0"),
    ],
)
def test_any_other_change_is_refused_and_changes_nothing(sources, options, changes, message):
    old = loader_of(sources, EVEN, **options)
    old.advance(1)
    new = loader_of(**{"sources": sources, "weights": OTHER, **options, **changes})
    before = new.state_dict()
    with pytest.raises(fl.StateError, match=message):
        new.load_state_dict(old.state_dict(), strict=False)
    assert new.state_dict() == before


@pytest.mark.parametrize("sources", [TABLES, STREAMS])
def test_a_state_without_names_gets_them_from_a_loader_with_the_old_weights(sources):
    unnamed = fl.DataLoader(fl.mix([sources["a"], sources["b"]], [1, 1]), 4)
    unnamed.advance(1)
    with pytest.raises(fl.StateError, match="load the state with the old weights, take a step"):
        loader_of(sources, OTHER).load_state_dict(unnamed.state_dict(), strict=False)
    named, new = loader_of(sources, EVEN), loader_of(sources, OTHER)
    named.load_state_dict(unnamed.state_dict())
    changed(named, 1, new)
    assert new.consumed == {"a": 4, "b": 4}
    with pytest.raises(fl.StateError, match="Give them their names"):
        fl.DataLoader(fl.mix([sources["a"], sources["b"]], [1, 2]), 4).load_state_dict(new.state_dict())
