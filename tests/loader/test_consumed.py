"""`loader.consumed`: the rows that each source of a mix has given."""

import pickle
from collections import Counter

import pytest

import feedline as fl
from tests.batches import through_json

SIZES = {"web": 30, "code": 20}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """A document's first token is a multiple of 10, and from 1,000 on it is code."""
    paths = {}
    for number, (name, size) in enumerate(SIZES.items()):
        ids = [[number * 1000 + row * 10 + place for place in range(1 + row % 4)] for row in range(size)]
        paths[name] = tmp_path_factory.mktemp(name)
        fl.write(fl.as_dataset({"ids": ids}), paths[name] / "rows.parquet", shards=8)
    return paths


def mixed(opener, paths, weights=(3, 2), **options):
    return fl.mix({name: opener(path) for name, path in paths.items()}, weights, **options)


def documents(batch):
    return {token for ids in batch["ids"] for token in ids.tolist() if token % 10 == 0}


def named(tokens):
    return Counter("web" if token < 1000 else "code" for token in tokens)


CASES = {
    "dataset": (lambda paths: mixed(fl.read, paths), {}),
    "shuffled": (lambda paths: mixed(fl.read, paths, length=24).keep("ids"), {"shuffle": True}),
    "steps": (lambda paths: mixed(fl.read, paths, length=11), {"shuffle": True, "steps": 4}),
    "stages": (lambda paths: mixed(fl.read, paths, [(0, [1, 0]), (30, [1, 2])], length=24), {}),
    "weights": (lambda paths: mixed(fl.read, paths), {"weights": range(50)}),
    "slice": (lambda paths: mixed(fl.read, paths)[7:31], {"shuffle": True}),
    "slice of a length": (lambda paths: mixed(fl.read, paths, length=31)[3:], {}),
    "cache": (lambda paths: mixed(fl.read, paths).cache(), {"bucket_by": "ids"}),
    "packed": (lambda paths: mixed(fl.read, paths).pack("ids", 6, split=False), {"shuffle": True}),
    "stream": (lambda paths: mixed(fl.stream, paths), {}),
    "stream, shuffled": (lambda paths: mixed(fl.stream, paths).map(dict), {"shuffle": True, "shuffle_buffer": 7}),
    "stream, steps": (lambda paths: mixed(fl.stream, paths), {"shuffle": True, "shuffle_buffer": 7, "steps": 20}),
    "stream, length": (lambda paths: mixed(fl.stream, paths, length=24), {"shuffle": True, "shuffle_buffer": 5}),
    "stream, repeat": (lambda paths: mixed(fl.stream, paths).repeat(2), {"bucket_by": "ids"}),
    "stream, packed": (lambda paths: mixed(fl.stream, paths).pack("ids", 6, split=True), {}),
    "stream, fitted": (lambda paths: mixed(fl.stream, paths).pack("ids", 6, split=False), {"shuffle": True}),
}


@pytest.mark.filterwarnings("ignore:this loader serves a slice")
@pytest.mark.parametrize("name", CASES)
def test_it_counts_the_documents_in_the_batches_of_all_ranks_and_goes_on_after_resuming(name, paths):
    source, options = CASES[name][0](paths), {"fill_last": "real", "num_workers": 0, **CASES[name][1]}
    loaders = [fl.DataLoader(source, 1, shard=(rank, 2), **options) for rank in range(2)]
    counts = Counter()
    for _ in range(3):
        for step, batches in enumerate(zip(*loaders, strict=True)):
            counts += sum((named(documents(batch)) for batch in batches if batch["real"][0]), Counter())
            assert Counter(loaders[0].consumed) == Counter(loaders[1].consumed) == counts
            if step == 2:
                resumed = fl.DataLoader(source, 1, **options)
                resumed.load_state_dict(through_json(loaders[0].state_dict()))
                assert resumed.consumed == pickle.loads(pickle.dumps(loaders[0])).consumed == loaders[0].consumed
        if "steps" not in options:
            list(resumed)
            assert resumed.consumed == loaders[0].consumed


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_a_document_counts_once_however_pack_cuts_and_overlaps_it(opener, paths):
    loader, seen = fl.DataLoader(mixed(opener, paths).pack("ids", 3, split=True, overlap=2), 5), set()
    for batch in loader:
        seen |= documents(batch)
        assert Counter(loader.consumed) == named(seen)
    assert loader.consumed == SIZES


def test_the_rows_that_a_stream_s_filter_drops_were_given_too(paths):
    loader = fl.DataLoader(mixed(fl.stream, paths, [1, 1]).filter(lambda row: row["ids"][0] >= 1000), 5)
    assert [loader.consumed for _ in loader][:2] == [{"web": 6, "code": 5}, {"web": 11, "code": 10}]


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_advanced_steps_and_earlier_passes_count(opener, paths):
    loader = fl.DataLoader(mixed(opener, paths), 5, steps=3)
    assert loader.consumed == {"web": 0, "code": 0}
    loader.advance(2)
    assert loader.consumed == {"web": 6, "code": 4}
    loader.set_epoch(7)
    assert loader.consumed == {"web": 63, "code": 42}


def test_a_stream_keeps_its_count_when_a_pass_is_abandoned(paths):
    loader = fl.DataLoader(mixed(fl.stream, paths), 5)
    for epoch in range(3):
        loader.set_epoch(epoch)
        next(iter(loader))
    assert loader.consumed == {"web": 9, "code": 6}


def test_each_rank_counts_its_own_share_and_begins_a_stage_at_its_part_of_the_row(paths):
    stream = mixed(lambda path: fl.stream(path).repeat(), paths, [(0, [1, 0]), (20, [1, 1])])

    def make(rank, world):
        return fl.DataLoader(stream, 2, True, steps=9, shard=(rank, world), shard_by="files", gather_state=False)

    loaders = [make(rank, 2) for rank in range(2)]
    for loader in loaders:
        with loader:
            served = [named(documents(batch)) for batch in loader]
        assert served == [{"web": 2}] * 5 + [{"web": 1, "code": 1}] * 4
        assert loader.consumed == {"web": 14, "code": 4}
    alone = make(0, 1)
    alone.load_state_dict([loader.state_dict() for loader in loaders])
    alone.advance(3)
    assert alone.consumed == {"web": 31, "code": 11}


def test_a_source_without_a_name_has_its_position_and_only_the_outermost_mix_counts():
    inner = fl.mix({"a": range(9), "b": range(9)}, [1, 1])
    loader = fl.DataLoader(fl.mix([inner, range(9)], [2, 1]), 6)
    loader.advance(1)
    assert loader.consumed == {0: 4, 1: 2}
    assert fl.DataLoader(range(9), 2).consumed == fl.DataLoader(fl.concat([inner, inner]), 2).consumed == {}
