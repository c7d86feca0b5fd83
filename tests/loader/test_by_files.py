"""`shard_by="files"`. Its promises over random programs are in tests/model/test_shares.py."""

import json
import os
import pickle
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats.pieces.files import FilePieces
from feedline.loader import setup
from feedline.loader.state import read
from tests.advice.advised import advised
from tests.batches import plain, through_json
from tests.leftovers import held

FILES, ROWS = 40, 2000

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:(skipped a bad record|the mix has changed)")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, rows in enumerate(np.split(np.arange(ROWS), FILES)):
        ids = [[8 * n + place for place in range(1 + n % 5)] for n in rows]
        pq.write_table(pa.table({"n": rows, "ids": ids}), folder / f"{number:02}.parquet")
    return folder


@pytest.fixture
def rows(folder):
    return fl.stream(folder)


def loader_of(source, shard=(0, 1), batch_size=10, **options):
    return fl.DataLoader(source, batch_size, shard=shard, shard_by="files", **{"shuffle": True} | options)


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


@pytest.fixture
def opened(monkeypatch):
    """The pieces that have been opened."""
    found, real = [], FilePieces.open
    monkeypatch.setattr(
        FilePieces, "open", lambda self, piece, state: (found.append(piece), real(self, piece, state))[1]
    )
    return found


@pytest.mark.parametrize("steps", [None, 45])
def test_ranks_together_read_and_transform_each_row_once(rows, opened, steps):
    seen, served = [], []
    noted = rows.map(lambda row: seen.append(row["n"]) or row)
    for rank in range(4):
        with loader_of(noted, (rank, 4), steps=steps, shuffle_buffer=100) as loader:
            served += numbers(loader)
    assert len(set(served)) == len(served) == (steps or 50) * 40
    assert sorted(seen) == sorted(served)
    assert sorted(opened) == list(range(FILES))


def test_passes_of_steps_go_on_without_reading_again_and_close_frees_everything(rows, opened):
    before = set(threading.enumerate()), held()
    with loader_of(rows.keep("ids").pack("ids", 8, split=True), steps=5, shuffle_buffer=50) as loader:
        tokens = [token for _ in range(140) for batch in loader for token in batch["ids"].values.tolist()][:5000]
        assert len(set(tokens)) == 5000
        assert max(Counter(opened[:FILES]).values()) == 1
    assert set(threading.enumerate()) <= before[0]
    assert held()[1] <= before[1][1]


def test_filter_and_what_pack_needs_run_on_the_workers(rows):
    here = os.getpid()
    stamped = rows.filter(lambda row: os.getpid() != here).map(lambda row: {"ids": [os.getpid()] * 3})
    with loader_of(stamped.pack("ids", 4, split=True), steps=400, num_workers=2) as loader:
        workers = {pid for batch in loader for pid in batch["ids"].values.tolist()}
    assert workers
    assert here not in workers


def test_one_file_that_is_sorted_by_label_is_well_mixed(tmp_path):
    pq.write_table(pa.table({"label": np.arange(100_000) // 1000}), tmp_path / "sorted.parquet", row_group_size=500)

    def labels_in_a_batch(shard_by):
        loader = fl.DataLoader(fl.stream(tmp_path), 100, shuffle=True, shuffle_buffer=1000, shard_by=shard_by)
        return np.mean([len(set(batch["label"].tolist())) for batch in loader])

    assert labels_in_a_batch("rows") == 2
    assert labels_in_a_batch("files") > 14


def test_a_batch_s_types_do_not_depend_on_the_workers(rows):
    mixed = fl.mix([rows.keep("n").cast({"n": "int32"}), rows.keep("n")], [30, 1])
    runs = [plain(list(loader_of(mixed, batch_size=2, steps=300, num_workers=count))) for count in (0, 2)]
    assert runs[0] == runs[1]


def test_batch_fn_draws_other_numbers_on_each_rank(rows):
    options = {"steps": 3, "batch_fn": lambda batch, rng: rng.random()}
    assert len({value for rank in range(3) for value in loader_of(rows, (rank, 3), **options)}) == 9


@pytest.mark.parametrize("options", [{}, {"steps": 7}, {"steps": 7, "bucket_by": "ids", "max_tokens": 30}])
def test_origins_and_a_later_epoch_are_those_of_a_run_through(rows, options):
    with loader_of(rows, (1, 3), shuffle_buffer=20, gather_state=False, **options) as loader:
        passes = [plain(list(loader)) for _ in range(3)]
        loader.set_epoch(2)
        state = loader.state_dict()
        batches = list(loader)
        assert plain(batches) == passes[2]
        found = [50 * int(path[-10:-8]) + record for [(_, path, record)] in loader.origins(4, epoch=2)]
        assert found == batches[4]["n"].tolist()
        loader.load_state_dict(through_json(state))
        assert plain(list(loader)) == passes[2]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_names_its_record_and_loses_no_row(rows, workers):
    def picky(row):
        if row["n"] == 777:
            raise KeyError("no")
        return True

    served = []
    with loader_of(rows.filter(picky), steps=200, num_workers=workers, shuffle_buffer=50) as loader:
        with pytest.raises(KeyError) as caught:
            served.extend(n for batch in loader for n in numbers([batch]))
        state = loader.state_dict()
    assert caught.value.__notes__[0].startswith("Raised on the row from ")
    assert "15.parquet, row 27" in caught.value.__notes__[0]
    with loader_of(rows.filter(lambda row: True), steps=200, shuffle_buffer=50) as loader:
        loader.load_state_dict(state)
        assert sorted(served + numbers(loader)) == list(range(ROWS))


@pytest.mark.parametrize("options", [{}, {"bucket_by": "ids"}, {"steps": 50}])
def test_bad_records_are_skipped_and_listed_once(rows, options):
    def checked(row):
        if row["n"] % 400 == 1:
            raise fl.DataError("of no use")
        return row

    loaders = [loader_of(rows.map(checked), (rank, 4), on_error="skip", **options) for rank in range(4)]
    served = Counter(n for loader in loaders for n in numbers(loader))
    assert not any(n % 400 == 1 for n in served)
    assert "steps" in options or (len(served), served.total()) == (ROWS - 5, ROWS - 5)
    assert len({(error.path, error.record) for loader in loaders for error in loader.skipped}) == 5


def test_a_rank_whose_run_gives_no_row_goes_on_and_only_no_row_at_all_raises(rows):
    for rank in range(5):
        assert numbers(loader_of(rows.filter(lambda row: row["n"] == 9), (rank, 5), 1, steps=2)) == [9, 9]
    for empty in rows.filter(lambda row: False), rows.map(lambda row: {"ids": []}).pack("ids", 4, split=True):
        with pytest.raises(fl.DataError, match=r"no piece of .* gives a row"):
            list(loader_of(empty, (1, 5), steps=2))


def test_few_pieces_get_one_warning_whose_command_ends_it(folder, tmp_path):
    from click.testing import CliRunner

    from feedline.cli.main import feedline

    loader = loader_of(fl.stream(folder / "00.parquet"), (0, 2), 5)
    with pytest.warns(UserWarning, match="only 1 piece .* for 2 ranks.*feedline convert SOURCE OUTPUT --shards 32"):
        list(loader)
    list(loader)
    output = tmp_path / "parts.parquet"
    assert (
        not CliRunner()
        .invoke(feedline, ["convert", str(folder / "00.parquet"), str(output), "--shards", "32"])
        .exit_code
    )
    assert len(list(loader_of(fl.stream(tmp_path), (0, 2), 5))) == 5


@pytest.mark.parametrize(
    ("changed", "more"), [(lambda rows: rows, "."), (lambda rows: rows.filter(len), " and steps.")]
)
def test_many_ranks_that_each_read_much_are_told_once(rows, monkeypatch, changed, more):
    list(fl.DataLoader(changed(rows), 100, shard=(0, 4)))
    monkeypatch.setattr(setup, "MUCH_BYTES", 1000)
    list(fl.DataLoader(changed(rows), 100, shard=(0, 2)))
    list(fl.DataLoader(changed(rows).with_index("i"), 100, shard=(0, 4)))
    with pytest.warns(UserWarning, match=f'each of the 4 ranks will read all .* shard_by="files"{more}'):
        loader = fl.DataLoader(changed(rows), 100, shard=(0, 4))
    list(loader)


@pytest.mark.parametrize(
    ("changed", "options", "advice"),
    [
        (lambda rows: rows.with_index("i"), {"steps": 2}, "with_index needs"),
        (lambda rows: rows.limit(50), {}, "limit needs"),
        (lambda rows: rows.repeat(2), {"steps": 2}, "rounds of repeat"),
        (lambda rows: fl.Stream.from_generator(lambda seed: rows), {"steps": 2}, "a generator has no pieces"),
        (lambda rows: fl.concat([rows.filter(len), rows]), {"steps": 2}, "after concat"),
    ],
)
def test_what_needs_all_rows_in_one_order_is_refused(rows, changed, options, advice):
    with advised(ValueError, advice):
        loader_of(changed(rows), **options)


@pytest.mark.parametrize(
    ("changed", "options"),
    [
        (lambda rows: rows.filter(len), {}),
        (lambda rows: rows.flat_map(lambda row: [row, row]), {}),
        (lambda rows: rows.keep("ids").pack("ids", 8, split=True), {}),
        (lambda rows: fl.mix([rows, rows], [1, 2]), {}),
        (lambda rows: rows.repeat(), {}),
        (lambda rows: rows, {"bucket_by": "ids", "max_tokens": 20}),
    ],
)
def test_what_changes_the_count_needs_steps(rows, changed, options):
    with advised(ValueError, "ive the loader steps"):
        loader_of(changed(rows), **options)
    assert len(list(loader_of(changed(rows), steps=3, **options))) == 3


def test_a_lone_dataset_is_refused_and_one_in_a_mix_is_shared(folder, rows):
    with advised(ValueError, "fl.stream"):
        loader_of(fl.read(folder))
    mixed = fl.mix([rows.keep("n"), {"n": -1 - np.arange(90)}], [1, 1])
    served = [n for rank in range(3) for n in numbers(loader_of(mixed, (rank, 3), steps=6)) if n < 0]
    assert sorted(served) == list(range(-90, 0))


def states_after(source, world, steps, **options):
    states = []
    for rank in range(world):
        with loader_of(source, (rank, world), steps=99, gather_state=False, **options) as loader:
            list(islice(loader, steps))
            states.append(through_json(loader.state_dict()))
    return states


def test_own_states_need_gather_state_and_a_way_to_gather(rows):
    assert loader_of(rows, steps=2).state_dict() == loader_of(rows, steps=2, gather_state=True).state_dict()
    with advised(ValueError, "gather_state=True", "gather_state=False"):
        loader_of(rows, (0, 2), steps=2).state_dict()
    with advised(ValueError, "neither has been started"):
        loader_of(rows, (0, 2), steps=2, gather_state=True).state_dict()


def test_jax_s_processes_gather_states_of_unlike_sizes(rows, monkeypatch):
    """Threads stand for the processes, whose own collectives would listen on the machine's address."""
    meeting, given = threading.Barrier(3, timeout=60), {}

    def process_allgather(value):
        given[threading.current_thread().name] = value
        meeting.wait()
        stacked = np.stack([given[name] for name in sorted(given)])
        meeting.wait()
        return stacked

    def saved(rank):
        with loader_of(rows, (rank, 3), 10 + 200 * rank, steps=2, gather_state=True, shuffle_buffer=20) as loader:
            list(loader)
            return loader.state_dict()

    monkeypatch.setattr("jax.experimental.multihost_utils.process_allgather", process_allgather)
    monkeypatch.setattr("feedline.loader.ranks.started_jax", object)
    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(saved, range(3))
    assert others == [first] * 2
    assert [entry[:2] for entry in read(first).position.block["ranks"]] == [[0, 20], [1, 420], [2, 820]]


def test_states_that_would_lose_or_repeat_rows_are_refused(rows, folder):
    states, later = states_after(rows, 3, 4), states_after(rows, 3, 5)
    for shard, given, problem in [
        ((0, 3), states[1], "the state of rank 1, and this loader is rank 0"),
        ((0, 3), states[:2], r"the states of \[2\] are missing"),
        ((0, 2), states[0], r"the states of \[1, 2\] are missing"),
        ((0, 3), [*states[:2], later[2]], "different steps: step 4 of pass 0 on 3 ranks; step 5"),
        ((0, 3), [*states, states_after(rows, 3, 4, batch_size=3)[1]], "two different states of rank 1"),
        ((0, 3), [], "no state of a feedline loader"),
        ((0, 1), fl.DataLoader(rows, 10, True, steps=9).state_dict(), 'loader: shard_by="files" must be given'),
        ((0, 1), loader_of(rows).state_dict(), "loader: steps must be given to both loaders, or to neither. Build"),
        ((0, 1), states_after(fl.stream(folder / "0*.parquet"), 1, 1), "files"),
    ]:
        with pytest.raises(fl.StateError, match=problem):
            loader_of(rows, shard, steps=99).load_state_dict(given)


@pytest.mark.parametrize(("world", "weights"), [(3, [1, 1]), (2, [1, 4])])
def test_after_a_change_other_passes_are_found_from_the_loaded_state(rows, world, weights):
    def mixed(weights):
        return fl.mix({"a": rows.keep("n"), "b": {"n": -1 - np.arange(900)}}, weights)

    def resumed():
        loader = loader_of(mixed(weights), (1, 2), steps=6, shuffle_buffer=20, num_workers=0)
        loader.load_state_dict(states, strict=False)
        return loader

    states = states_after(mixed([1, 1]), world, 4, shuffle_buffer=20)
    with resumed() as loader:
        passes = [plain(list(loader)) for _ in range(3)]
        assert [plain(loader.peek(5, epoch)) for epoch in range(3)] == [batches[-1] for batches in passes]
        loader.set_epoch(1)
        assert plain(list(loader)) == passes[1]
    with resumed() as loader:
        assert plain(loader.peek(0, 2)) == passes[2][0]
        for epoch in range(3):  # as a trainer does that takes only some of each pass's batches
            loader.set_epoch(epoch)
            assert plain(next(iter(loader))) == passes[epoch][0]


def test_steps_between_a_change_of_the_mix_and_the_loaded_state_are_refused(rows):
    old, new, later = (
        loader_of(fl.mix({"a": rows, "b": rows}, [1, weight]), steps=9, num_workers=0) for weight in (1, 2, 2)
    )
    old.advance(2)
    new.load_state_dict(old.state_dict(), strict=False)
    earlier, expected = new.state_dict(), plain(new.peek(4))
    new.advance(5)
    later.load_state_dict(new.state_dict())
    with advised(ValueError, "load a state from before it"):
        later.peek(4)
    later.load_state_dict(earlier)
    assert plain(later.peek(4)) == expected


def test_without_workers_a_window_s_first_error_ends_its_reading(rows, monkeypatch):
    opened = []

    def interrupted(self, piece, state):
        opened.append(piece)
        raise KeyboardInterrupt

    monkeypatch.setattr(FilePieces, "open", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(loader_of(rows, num_workers=0))
    assert len(opened) == 1


def test_a_copy_that_would_be_another_rank_is_refused(rows, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with loader_of(rows, "auto", steps=2) as loader:
        unused = pickle.dumps(loader)
        list(loader)
        used = pickle.dumps(loader)
    monkeypatch.setenv("RANK", "1")
    assert numbers(pickle.loads(unused)) == numbers(loader_of(rows, (1, 2), steps=2))
    with pytest.raises(fl.StateError, match="a copy of that of rank 0 of 2"):
        list(pickle.loads(used))


@pytest.mark.parametrize("steps", [None, 150])
def test_a_state_is_small(rows, steps):
    source = fl.mix([rows, rows], [1, 3]).keep("ids").pack("ids", 16, split=True) if steps else rows
    with loader_of(source, (1, 2), steps=steps, gather_state=False, shuffle_buffer=30) as loader:
        states = [loader.state_dict(), *(loader.state_dict() for _ in range(2) for _ in loader)]
    assert max(len(json.dumps(state)) for state in states) < (12_000 if steps else 600)


def test_a_change_of_ranks_leaves_the_state_once_its_lap_has_ended(rows):
    states = states_after(rows, 9, 3, shuffle_buffer=20)
    with loader_of(rows, steps=400, shuffle_buffer=20) as loader:
        loader.load_state_dict(states)
        sizes = [len(json.dumps(loader.state_dict())) for _ in loader]
    assert max(sizes[-150:]) < sizes[0] / 2
