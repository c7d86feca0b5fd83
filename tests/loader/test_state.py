import json
import shutil

import numpy as np
import pytest

import feedline as fl
from feedline.loader.state import dump, read
from tests.batches import plain, through_json

DATA = {"x": np.arange(40), "ids": [[1] * (row % 5) for row in range(40)]}


def make(source=DATA, **options):
    return fl.DataLoader(source, **{"batch_size": 4, "shuffle": True, **options})


def state_after(loader, steps):
    for _ in zip(range(steps), loader, strict=False):
        pass
    return through_json(loader.state_dict())


def test_a_state_from_epoch_three_gives_its_rest_and_then_epoch_four():
    reference = make()
    epochs = [plain(list(reference)) for _ in range(5)]
    saved = make()
    saved.set_epoch(3)
    loader = make()
    loader.load_state_dict(state_after(saved, 6))
    loader.set_epoch(3)
    assert (loader.epoch, loader.step) == (3, 6)
    assert loader.indices(6).tolist() == reference.indices(6, epoch=3).tolist()
    assert [plain(list(loader)), plain(list(loader))] == [epochs[3][6:], epochs[4]]


def test_a_state_at_step_a_million_reads_no_earlier_row():
    class Counted:
        def __init__(self):
            self.read = []

        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            self.read.append(index)
            return index

    state = state_after(make(Counted(), shard=(0, 10**6)), 1)  # one step of a million ranks
    loader = make(rows := Counted())
    loader.load_state_dict(state)
    assert next(iter(loader)).tolist() == rows.read == make(Counted()).indices(10**6).tolist()


def test_a_stream_saved_mid_block_still_gives_the_rows_of_its_buffer(tmp_path):
    (tmp_path / "rows.csv").write_text("x\n" + "".join(f"{row}\n" for row in range(500)))
    stream = fl.stream(tmp_path / "rows.csv")
    whole = plain(list(make(stream, shuffle_buffer=50)))
    state = state_after(make(stream, shuffle_buffer=50), 33)
    loader = make(stream, shuffle_buffer=50)
    loader.load_state_dict(state)
    assert plain(list(loader)) == whole[33:]
    assert len(json.dumps(state)) < 600


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_the_same_files_in_another_folder_are_the_same_data_and_changed_ones_are_not(source, tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here/rows.csv").write_text("x\n" + "".join(f"{row}\n" for row in range(30)))
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    state = state_after(make(source(tmp_path / "here")), 2)
    loader = make(source(tmp_path / "there"))
    loader.load_state_dict(state)
    assert len(list(loader)) == 6
    (tmp_path / "there/rows.csv").write_text("x\n" + "".join(f"{29 - row}\n" for row in range(30)))
    with pytest.raises(fl.StateError, match="the data differs"):
        make(source(tmp_path / "there")).load_state_dict(state)


def test_a_cache_or_another_function_body_does_not_make_other_data():
    state = state_after(make(fl.as_dataset(DATA).map(lambda row: row)), 2)
    loader = make(fl.as_dataset(DATA).map(dict).cache())
    loader.load_state_dict(state)
    assert loader.step == 2


ROWS = fl.as_dataset(DATA)


@pytest.mark.parametrize(
    ("saved", "here", "words"),
    [
        ({}, {"seed": 1}, "seed was 0 and is now 1"),
        ({}, {"shuffle": False}, "shuffle was True and is now False"),
        ({}, {"source": ROWS[:30]}, "saved from 40 rows, and this dataset has 30"),
        ({}, {"source": {**DATA, "x": np.arange(40) + 1}}, "the data differs"),
        ({"source": ROWS.split([1, 1])[0]}, {"source": ROWS.split([1, 1], seed=1)[0]}, "choice of rows"),
        ({}, {"source": ROWS.keep("x")}, r"transforms were \[\], and these are \[keep\]"),
        ({}, {"source": fl.Stream.from_generator(range)}, "from a Dataset, and this loader has a Stream"),
        ({}, {"bucket_by": "ids"}, "bucket_by differs"),
        ({"bucket_by": "ids"}, {"bucket_by": "ids", "batch_size": 5}, "batch_size was 4 and is now 5"),
        ({"bucket_by": "ids", "max_tokens": 9}, {"bucket_by": "ids", "max_tokens": 8}, "max_tokens was 9"),
        ({}, {"weights": np.ones(40)}, "weights differ"),
        ({}, {"steps": 5}, "steps must be given to both"),
    ],
)
def test_a_foreign_state_is_refused_naming_the_difference(saved, here, words):
    loader = make(**here)
    before = state_after(loader, 1)
    with pytest.raises(fl.StateError, match=words):
        loader.load_state_dict(state_after(make(**saved), 2))
    assert loader.state_dict() == before


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda state: None, "no state of a feedline loader"),
        (lambda state: {"_sampler_iter_yielded": 3}, "no state of a feedline loader"),
        (lambda state: {**state, "feedline_state": 99}, "version 99, from a newer release"),
        (lambda state: {**state, "row": 9}, "checksum"),
        (lambda state: {**state, "epoch": object()}, "checksum"),
        (lambda state: {key: value for key, value in state.items() if key != "row"}, r"lacks \['row'\]"),
    ],
)
def test_a_damaged_state_is_refused_and_the_running_pass_goes_on(damage, words):
    loader = make()
    batches = iter(loader)
    next(batches)
    with pytest.raises(fl.StateError, match=words):
        loader.load_state_dict(damage(state_after(make(), 2)))
    assert plain(list(batches)) == plain(list(make())[1:])


def test_a_generator_that_has_become_shorter_is_refused_on_resuming():
    state = state_after(make(fl.Stream.from_generator(lambda _: range(40)), shuffle=False), 5)
    loader = make(fl.Stream.from_generator(lambda _: range(10)), shuffle=False)
    loader.load_state_dict(state)
    with pytest.raises(fl.StateError, match="same rows each time"):
        list(loader)


def test_a_state_stays_small_behind_many_transforms():
    rows = ROWS
    for _ in range(100):
        rows = rows.fill_missing({"x": 0})
    assert len(json.dumps(make(rows, bucket_by="ids", weights=np.ones(40)).state_dict())) < 1000


NUMBERS = fl.Stream.from_generator(lambda _: ROWS).keep("ids")


def mix(weights=(1, 1), length=None, seed=0, **sources):
    return fl.mix(sources or {"a": ROWS, "b": ROWS[:9]}, weights, length=length, seed=seed)


@pytest.mark.parametrize(
    ("saved", "here", "words"),
    [
        (fl.mix([ROWS, ROWS], [7, 3]), fl.mix([ROWS, ROWS], [1, 1]), "weights were [0.7, 0.3], and are now [0.5, 0.5]"),
        (fl.mix([ROWS, ROWS], [1, 1]), fl.mix([ROWS] * 3, [1] * 3), "the mix had 2 sources, and now has 3"),
        (fl.mix([ROWS, ROWS], [1, 1]), fl.mix([ROWS, ROWS[::-1]], [1, 1]), "source 1 has changed (its transforms"),
        (
            mix(),
            mix([1, 3]),
            "now {'a': 0.25, 'b': 0.75}. To go on with the new mix, give load_state_dict strict=False",
        ),
        (mix(), mix(a=ROWS, c=ROWS[:9]), 'source "c" was added; source "b" was removed'),
        (mix(), mix(b=ROWS[:9], a=ROWS), "the sources were in the order ['a', 'b']"),
        (mix(), mix(a=ROWS, b=ROWS[:8]), 'source "b" has changed (its choice of rows was [select of 9 rows'),
        (mix([1], a=range(5)), mix([1], a=range(6)), '"a" has changed (it was read from 5 rows, and now from 6 rows)'),
        (mix(length=9), mix(length=9, seed=1), "the mix's seed was 0, and is now 1"),
        (mix(length=9), mix([(0, [1, 1]), (2000, [1, 0])], 9), "then {'a': 1.0, 'b': 0.0} from row 2,000"),
        (NUMBERS.limit(9), NUMBERS.limit(8), "was [limit(9)], and is now [limit(8)]"),
        (NUMBERS.pack("ids", 8, split=True), NUMBERS.pack("ids", 9, split=True), "and is now [pack(9, True, 0)]"),
    ],
)
def test_a_refusal_says_what_differs_in_the_data(saved, here, words):
    with pytest.raises(fl.StateError) as caught:
        make(here, shuffle=False).load_state_dict(make(saved, shuffle=False).state_dict())
    assert words in str(caught.value)


def test_a_refusal_counts_a_stream_s_files(tmp_path):
    (tmp_path / "1.csv").write_text("x\n1\n")
    state = make(fl.stream(tmp_path)).state_dict()
    (tmp_path / "2.csv").write_text("x\n2\n")
    with pytest.raises(fl.StateError, match="read from 1 file of 4 bytes, and now from 2 files of 8 bytes"):
        make(fl.stream(tmp_path)).load_state_dict(state)


def test_a_state_of_version_1_goes_on_and_then_saves_the_present_version():
    """It is what release 0.1.0 gave after two steps."""
    saved = {
        "feedline_state": 1,
        "epoch": 0,
        "step": 2,
        "row": 8,
        "block": {"epoch": 0, "number": 1, "start": 6, "cursor": [6, False, [[5, [[0, 5]]], 1]]},
        "settings": {
            "source": "Stream",
            "transforms": "[mix]",
            "content": "26e4ac54955853243b956988",
            "shuffle": True,
            "seed": 0,
            "shuffle_buffer": 3,
        },
        "checksum": "ec6b370af1de",
    }
    sources = {"a": fl.Stream.from_generator(range, [20]), "b": range(100, 120)}
    loader, whole = (make(fl.mix(sources, [3, 1]), shuffle_buffer=3) for _ in range(2))
    with pytest.raises(fl.StateError, match="the state has the names of its sources"):
        make(fl.mix([*sources.values()], [1, 1]), shuffle_buffer=3).load_state_dict(saved, strict=False)
    loader.load_state_dict(saved)
    whole.advance(2)
    assert loader.consumed == whole.consumed
    assert loader.state_dict()["feedline_state"] == 2
    assert plain(list(loader)) == plain(list(whole))


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("kind", ["released", "mix", "stream", "files", "laps"])
def test_torch_s_distributed_checkpoint_loads_a_state_into_a_fresh_loader_s_keys(kind, tmp_path):
    import torch.distributed.checkpoint as dcp

    fl.write({"x": range(40)}, tmp_path / "rows.parquet")
    rows, options = fl.stream(tmp_path / "rows.parquet"), {"shard_by": "files"} if kind in ("files", "laps") else {}
    rows = {"released": fl.as_dataset(range(50))[5:], "mix": fl.mix([range(9), range(9)], [1, 1])}.get(kind, rows)
    saving, fresh = (fl.DataLoader(rows, 2, True, steps=9 if kind == "laps" else None, **options) for _ in range(2))
    batches = iter(saving)
    next(batches)
    saved = saving.state_dict()
    if kind == "released":  # as release 0.1.0 wrote it
        saved = dump(read(saved).position, saved["settings"])
    dcp.save({"loader": saved}, checkpoint_id=tmp_path / "checkpoint")
    dcp.load({"loader": fresh}, checkpoint_id=tmp_path / "checkpoint")
    assert plain(list(fresh)) == plain(list(batches))
