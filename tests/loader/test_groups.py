import datetime
import io
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.image import Decode, Pipeline, RandomFlip
from feedline.loader.output import require_one_shape
from feedline.loader.sizing import TaskSizer
from tests.batches import plain, real_rows, run_ranks, through_json

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*that can be read alone")


def table(count, groups=4, seed=0):
    rng = random.Random(seed)
    return {
        "row": np.arange(count),
        "group": [f"g{min(rng.randrange(groups), rng.randrange(groups))}" for _ in range(count)],
        "ids": [[7] * rng.randint(1, 9) for _ in range(count)],
        "seconds": np.array([rng.uniform(0, 9) for _ in range(count)]),
    }


def rows_of(batches):
    return [batch["row"].tolist() for batch in batches]


def streamed(columns, folder, shards=3):
    return fl.stream(fl.write(columns, folder / "rows.parquet", shards=shards))


def test_batches_come_as_their_first_rows_do():
    rows = {"row": range(8), "lang": ["de", "en", "en", "de", "de", "fr", "en", "de"]}
    assert rows_of(fl.DataLoader(rows, 2, group_by="lang")) == [[0, 3], [1, 2], [4, 7], [5], [6]]
    assert rows_of(fl.DataLoader(rows, 2, group_by="lang", drop_last=True)) == [[0, 3], [1, 2], [4, 7]]
    filled = list(fl.DataLoader(rows, 2, group_by="lang", fill_last="real"))[-2:]
    assert (rows_of(filled), [batch["real"].tolist() for batch in filled]) == ([[5, 5], [6, 6]], [[True, False]] * 2)


SIZES = [
    {"batch_size": 5},
    {"batch_size": 5, "bucket_by": "ids"},
    {"batch_size": 5, "bucket_by": "seconds"},
    {"max_tokens": 30, "bucket_by": "ids"},
    {"max_tokens": 27.5, "bucket_by": "seconds", "batch_size": 6},
]
TAILS = [{}, {"drop_last": True}, {"fill_last": "real"}]


def check_batch(batch, options):
    size = len(batch["row"])
    assert len(set(batch["group"])) == 1
    assert size <= options.get("batch_size", size)
    if "max_tokens" in options:
        longest = batch["seconds"].max() if options["bucket_by"] == "seconds" else batch["ids"].lengths.max()
        assert size * longest <= options["max_tokens"]
    elif "drop_last" in options or "fill_last" in options:
        assert size == options["batch_size"]


@pytest.mark.parametrize("seed", range(30))
def test_every_row_once_in_equal_steps_and_resumed_on_any_ranks(seed, tmp_path):
    rng = random.Random(seed)
    columns, world = table(rng.randint(60, 110), seed=seed), rng.randint(1, 4)
    options = {"group_by": "group", "shuffle": rng.random() < 0.8, "num_workers": 0} | SIZES[seed % 5] | TAILS[seed % 3]
    source = streamed(columns, tmp_path) if seed % 2 else fl.as_dataset(columns)
    options |= {"shuffle_buffer": 15} if seed % 2 else {}

    def run(world, state=None, **changes):
        return run_ranks(lambda shard: fl.DataLoader(source, shard=shard, **options | changes), world, state)

    steps, states = run(world)
    served, order = real_rows(steps), real_rows(run(1)[0])
    for step in steps:
        for batch in step:
            check_batch(batch, options)
    assert served == order[: len(served)]
    if "drop_last" not in options:
        assert sorted(served) == columns["row"].tolist()
    elif not seed % 2 and "max_tokens" not in options:
        assert len(set(order)) == sum(count // 5 * 5 for count in Counter(columns["group"]).values())
    assert plain(run(world, num_workers=2, executor="threads")[0]) == plain(steps)

    step = rng.randrange(len(steps) - 2)
    assert plain(run(world, states[step])[0]) == plain(steps[step + 1 :])
    both = real_rows(steps[: step + 1] + run(rng.randint(1, 4), states[step])[0])
    assert both == (order[: len(both)] if "drop_last" in options else order)

    with fl.DataLoader(source, shard=(world - 1, world), **options) as loader:
        assert seed % 2 or len(loader) == len(steps)
        assert plain(loader.peek(step)) == plain(steps[step][-1])
        assert len(loader.origins(step)) == len(steps[step][-1]["row"])
        loader.advance(step + 1)
        assert loader.state_dict() == states[step]
        assert plain(list(loader)) == plain([batches[-1] for batches in steps[step + 1 :]])


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("stream", [False, True])
def test_steps_run_on_across_epochs(stream, tail, tmp_path):
    source = streamed(table(23), tmp_path) if stream else fl.as_dataset(table(23))
    options = {"batch_size": 3, "shuffle": True, "group_by": "group", **tail}
    by_epochs = fl.DataLoader(source, **options)
    expected = [batch for _ in range(7) for batch in by_epochs]
    first, states = run_ranks(lambda shard: fl.DataLoader(source, steps=5, shard=shard, **options), 3)
    second, _ = run_ranks(lambda shard: fl.DataLoader(source, steps=5, shard=shard, **options), 2, states[-1])
    assert plain([batch for step in first + second for batch in step]) == plain(expected[:25])
    later = fl.DataLoader(source, steps=5, **options)
    later.set_epoch(3)
    assert plain(list(later)) == plain(expected[15:20])


@pytest.mark.parametrize("size", SIZES)
def test_by_files_with_steps(size, tmp_path):
    # A mark depends on the record and its lap, so it tells a row's second lap from a repeat.
    source = streamed(table(90), tmp_path, 9).random_map(lambda row, rng: {**row, "mark": int(rng.integers(1 << 60))})
    options = size | {"group_by": "group", "shuffle": True, "shuffle_buffer": 8, "shard_by": "files", "steps": 4}

    def job(world, states, passes):
        loaders = [fl.DataLoader(source, shard=(n, world), gather_state=False, **options) for n in range(world)]
        for loader in loaders if states else ():
            loader.load_state_dict(through_json(states))
        batches = [[batch for _ in range(passes) for batch in loader] for loader in loaders]
        states = [loader.state_dict() for loader in loaders]
        for loader in loaders:
            loader.close()
        return batches, states

    first, states = job(3, None, 1)
    assert plain(job(3, states, 1)[0]) == plain([own[4:] for own in job(3, None, 2)[0]])
    batches = [batch for own in first + job(2, states, 8)[0] for batch in own]
    for batch in batches:
        check_batch(batch, options)
    marks = Counter(mark for batch in batches for mark in batch["mark"].tolist())
    first_lap = fl.DataLoader(source, 90, shard_by="files", steps=1).peek(0)["mark"].tolist()
    assert set(marks.values()) == {1}
    assert set(first_lap) <= set(marks)


def test_buckets_within_groups_pad_little_and_shuffle_the_groups():
    batches = list(fl.DataLoader(table(4000), 16, True, group_by="group", bucket_by="ids", pad=0))
    assert sum((batch["ids"] == 0).sum() for batch in batches) < 0.04 * sum(batch["ids"].size for batch in batches)
    assert len({batch["group"][0] for batch in batches[:30]}) >= 3


KEYS = {
    "ints": [5, -2, 2**62],
    "text": ["b", "", "ä"],
    "bytes": [b"x", b"", b"y"],
    "bools": [True, False, True],
    "floats": [0.75, -np.inf, 1.0],
    "dates": [datetime.date(2024, 1, day) for day in (3, 2, 1)],
}


@pytest.mark.parametrize("kind", KEYS)
def test_the_order_does_not_depend_on_the_keys_type_or_source(kind, tmp_path):
    places = np.random.default_rng(0).integers(2 if kind == "bools" else 3, size=2100)
    rows = fl.as_dataset({"row": range(2100), "key": [KEYS[kind][place] for place in places]})
    expected = rows_of(fl.DataLoader(rows, 64, True, group_by=places))
    assert all(len(set(places[batch])) == 1 for batch in expected)
    for source in rows, rows.map(dict), fl.read(fl.write(rows, tmp_path / "rows.parquet")):
        assert rows_of(fl.DataLoader(source, 64, True, group_by="key")) == expected


def test_several_columns_and_worker_processes():
    rows = fl.as_dataset({"row": range(6), "height": [1, 1, 2, 1, 2, 1], "width": [1, 2, 1, 1, 1, 2]}).map(dict)
    loader = fl.DataLoader(rows, 2, group_by=("height", "width"), num_workers=1, executor="processes")
    assert rows_of(loader) == [[0, 3], [1, 5], [2, 4]]


@pytest.mark.parametrize("keys", [[1, 2, None], ["a", "b", None], [0.5, 1.0, np.nan], [True, False, None]])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_missing_key_names_its_row(keys, on_error, tmp_path):
    path = fl.write({"key": keys, "row": range(3)}, tmp_path / "rows.parquet")
    for source in fl.read(path), fl.stream(path), fl.read(path).map(dict):
        with pytest.raises(fl.DataError, match=r'rows\.parquet, row 2, column "key": .*fill_missing'):
            list(fl.DataLoader(source, 2, group_by="key", on_error=on_error))
    assert rows_of(fl.DataLoader(fl.read(path).fill_missing({"key": keys[0]}), 2, group_by="key")) == [[0, 2], [1]]


def test_a_sequence_is_no_key():
    with pytest.raises(fl.DataError, match='column "ids": group_by needs one number or text'):
        fl.DataLoader(table(5), 2, group_by="ids")


def test_a_bad_record_is_skipped_and_makes_no_batch_of_its_own():
    def checked(row):
        if row["row"] in (0, 3):
            raise fl.DataError("bad")
        return row

    rows = fl.as_dataset({"row": range(6), "key": [0, 1, 2, 0, 1, 2]}).map(checked)
    with pytest.warns(UserWarning, match="skipped"):
        steps, _ = run_ranks(lambda shard: fl.DataLoader(rows, 3, group_by="key", on_error="skip", shard=shard), 2)
    assert list(map(rows_of, steps)) == [[[1, 4], [2, 5]]]


@pytest.mark.parametrize("options", [{}, {"drop_last": True}])
@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_consumed_counts_a_mixs_rows(opener, options, tmp_path):
    parts = {name: opener(fl.write({"name": [name] * 31}, tmp_path / f"{name}.parquet")) for name in "ab"}
    loader, seen = fl.DataLoader(fl.mix(parts, [1, 1]), 4, True, group_by="name", **options), Counter(a=0, b=0)
    for batch in islice(loader, 9):
        seen.update(batch["name"])
        # A Stream counts a dropped row, as it does one that a filter drops, once all rows before it are out.
        assert all(0 <= loader.consumed[name] - seen[name] <= 3 * bool(options) for name in "ab")


@pytest.fixture
def photos(tmp_path):
    def png(height):
        Image.new("RGB", (6, height)).save(file := io.BytesIO(), "png")
        return file.getvalue()

    heights = [5, 7, 7, 5, 7, 5] * 4
    return fl.write({"image": list(map(png, heights)), "height": heights}, tmp_path / "photos.parquet", shards=2)


@pytest.fixture
def decoded(monkeypatch):
    """How many images each call of a Pipeline has got."""
    counts, apply = [], Pipeline._apply
    monkeypatch.setattr(Pipeline, "_apply", lambda *call: counts.append(len(call[1])) or apply(*call))
    return counts


def test_a_task_of_several_groups_decodes_each_image_once(photos, decoded, monkeypatch):
    monkeypatch.setattr("feedline.loader.setup.task_sizer", lambda *_: TaskSizer(0, 1, batches=6))
    loader = fl.DataLoader(fl.read(photos).map(Pipeline("image", Decode())), 4, group_by="height", num_workers=0)
    assert [batch["image"].shape[1] for batch in loader] == [5, 7, 7, 5, 7, 5]
    assert sum(decoded) == 24


@pytest.mark.parametrize("kind", ["dataset", "stream", "mix", "files", "mix by files"])
def test_planning_decodes_no_image(kind, photos, decoded):
    def prepared(rows):
        return rows.map(lambda row: {**row, "tall": row["height"] > 6}).map(Pipeline("image", Decode(), RandomFlip()))

    source = prepared(fl.read(photos) if kind == "dataset" else fl.stream(photos))
    source = fl.mix([source, prepared(fl.read(photos))], [1, 1]) if "mix" in kind else source
    options = {"shard_by": "files", "steps": 3} if "files" in kind else {}
    with fl.DataLoader(source, 4, True, group_by="tall", num_workers=0, **options) as loader:
        loader.advance(2)
        assert sum(decoded) <= 2  # a mix looks at one row of each source, for its columns
        assert next(iter(loader))["image"].shape in [(4, 5, 6, 3), (4, 7, 6, 3)]


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_a_map_after_the_pipeline_warns(opener, photos):
    with pytest.warns(UserWarning, match="Put every map before the Pipeline"):
        list(fl.DataLoader(opener(photos).map(Pipeline("image", Decode())).map(dict), 4, group_by="height"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"group_by": None}, "group_by differs"),
        ({"group_by": "row"}, "group_by differs"),
        ({"batch_size": 3}, "batch_size was 2"),
        ({"drop_last": True}, "drop_last must be given to both"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_state_of_other_groups_is_refused(stream, changes, words, tmp_path):
    source = streamed(table(9), tmp_path) if stream else table(9)
    state = fl.DataLoader(source, 2, group_by="group").state_dict()
    with pytest.raises(fl.StateError, match=words):
        fl.DataLoader(source, **{"batch_size": 2, "group_by": "group"} | changes).load_state_dict(state)


def test_what_cannot_keep_the_promises_is_refused_with_a_call_that_works(tmp_path):
    rows, stream = fl.as_dataset(table(12)), streamed(table(12), tmp_path)
    noisy = rows.random_map(lambda row, rng: row)
    refused = [
        ("Repeat rows with select", (rows, {"weights": np.ones(12)}), (rows.select([0, 0, 1]), {})),
        ("or mix Streams", (fl.mix([rows], [1], length=9), {}), (fl.mix([stream], [1], length=9), {})),
        ("group_by, no rank.*steps", (stream, {"shard_by": "files"}), (stream, {"shard_by": "files", "steps": 2})),
        (r"np\.array\(ds\.column", (noisy, {}), (noisy, {"group_by": np.array(rows.column("group"))})),
        ("as a NumPy array", (rows, {"group_by": rows.column("group")}), (rows, {"group_by": ["group"]})),
        ("each of the 12 rows", (rows, {"group_by": np.zeros(3)}), (rows, {})),
        ("must name columns", (stream, {"group_by": np.zeros(12)}), (stream, {})),
        ('no column "other"', (rows, {"group_by": "other"}), (rows, {})),
    ]
    for words, (source, options), (other, advised) in refused:
        with pytest.raises(ValueError, match=words):
            fl.DataLoader(source, 2, **{"group_by": "group"} | options)
        assert {len(set(each["group"])) for each in fl.DataLoader(other, 2, **{"group_by": "group"} | advised)} == {1}


def test_dropping_every_row_does_not_go_on_without_end(tmp_path):
    stream = streamed(table(6), tmp_path, 1)
    cases = [
        (table(6), {"steps": 1}),
        (stream, {"steps": 1}),
        (stream, {"shuffle_buffer": 1}),
        (stream.repeat(), {"shuffle_buffer": 2}),
        (stream, {"steps": 1, "shard_by": "files"}),
    ]
    for source, options in cases:
        with pytest.raises((ValueError, fl.DataError), match=r"drop_last leaves no batch\. Give fill_last"):
            next(iter(fl.DataLoader(source, 3, group_by="row", drop_last=True, **options)))
        assert len(next(iter(fl.DataLoader(source, 3, group_by="row", fill_last="real", **options)))["row"]) == 3


@pytest.mark.parametrize("size", SIZES)
def test_no_rows(size):
    loader = fl.DataLoader(fl.as_dataset(table(5))[:0], group_by="group", **size)
    assert (len(loader), list(loader)) == (0, [])


ORDERS = [
    ({"batch_size": 3, "group_by": "group"}, [[7, 2, 13], [9, 6, 11], [3, 12, 8], [0, 10, 5], [1, 4]]),
    ({"batch_size": 3, "group_by": "group", "drop_last": True}, [[3, 12, 8], [9, 6, 11], [7, 2, 13], [0, 10, 5]]),
    (
        {"batch_size": 3, "group_by": "group", "bucket_by": "ids"},
        [[13, 8, 3], [9, 11, 6], [12, 7, 2], [0, 10, 5], [1, 4]],
    ),
    (
        {"max_tokens": 20, "group_by": "group", "bucket_by": "ids"},
        [[11, 4, 9], [0], [8, 13], [5, 10], [6, 1], [3, 7, 2, 12]],
    ),
    (
        {"max_tokens": 8.5, "group_by": "group", "bucket_by": "seconds"},
        [[2, 13], [6, 4], [7], [0, 10, 5], [1, 9, 11], [12, 3, 8]],
    ),
    ({"max_tokens": 8.5, "bucket_by": "seconds"}, [[9, 5, 3, 1, 7], [6, 4], [0, 11], [13, 2], [10, 8, 12]]),
    ({"batch_size": 3, "bucket_by": "seconds"}, [[4, 2, 13], [7, 5, 3], [1, 10, 6], [0, 11, 9], [12, 8]]),
]


def pinned(count):
    row = np.arange(count)
    return {"row": row, "group": row * row % 5, "ids": row * 7 % 9, "seconds": row * 5 % 11 / 3}


@pytest.mark.parametrize(("options", "expected"), ORDERS)
def test_the_order_for_a_seed_never_changes(options, expected):
    assert rows_of(fl.DataLoader(pinned(14), shuffle=True, seed=3, **options)) == expected


def test_nor_does_that_of_a_group_with_several_windows():
    loader = fl.DataLoader(pinned(5000), 2, True, seed=3, group_by="group", bucket_by="seconds")
    assert [loader.indices(step, 1).tolist() for step in (0, 700, 2499)] == [[4304, 4656], [3259, 641], [4169, 2651]]


def test_one_array_over_several_processes_needs_full_batches():
    def check(**options):
        loader = fl.DataLoader(table(9), 2, group_by="group", steps=2, **options)
        require_one_shape(loader._batching, loader._builder, divides=True)

    with pytest.raises(ValueError, match="With group_by, give drop_last=True or fill_last"):
        check()
    check(drop_last=True)
    check(fill_last="real")


@pytest.mark.parametrize(("seconds", "budget"), [(3.2, 32), (0.1, 1.0), (1.5, 16)])
def test_a_budget_in_seconds_is_filled_to_the_last_row_that_fits(seconds, budget):
    rows = {"seconds": [seconds] * 40, "group": [0, 1] * 20}
    loader = fl.DataLoader(rows, bucket_by="seconds", max_tokens=budget, group_by="group")
    assert [len(batch["group"]) for batch in loader] == [10] * 4
