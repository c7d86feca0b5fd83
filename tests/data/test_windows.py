import datetime
import pickle
import random
import tracemalloc
import warnings
from collections import deque

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.columns import memory
from feedline.data import series
from feedline.data.datasets import adapters, stored
from feedline.formats import decoded
from tests.advice.advised import advised
from tests.batches import plain

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SALES = {"shop": list("babababb"), "day": [3, 1, 1, 0, 2, 2, 0, 2], "sold": [30, 1, 10, 0, 20, 2, 5, 21]}


def by_hand(rows, length, stride=1, by=None, order=None):
    groups = {}
    for row in rows:
        groups.setdefault(row.get(by), []).append(row)
    lines = [sorted(own, key=lambda row: row[order]) if order else own for own in groups.values()]
    return [
        {
            name: own[start][name] if name == by else [row[name] for row in own[start : start + length]]
            for name in own[0]
        }
        for own in lines
        for start in range(0, len(own) - length + 1, stride)
    ]


def listed(rows):
    return [{name: np.asarray(value).tolist() for name, value in row.items()} for row in rows]


def served(source, batch_size=3, **options):
    batches = fl.DataLoader(source, batch_size, **options)
    return listed(dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True))


def test_groups_come_as_they_appear_each_sorted_with_ties_in_their_order():
    windows = fl.as_dataset(SALES).windows(3, by="shop", order="day")
    assert windows.column("shop") == list("bbba")
    assert windows.column("sold").tolist() == [[5, 10, 20], [10, 20, 21], [20, 21, 30], [0, 1, 2]]
    assert repr(windows) == "Dataset(4 rows; shop: str, day: int64[3], sold: int64[3])"


def test_random_series_give_the_windows_of_a_plain_loop(monkeypatch):
    warnings.filterwarnings("ignore", ".*no window")
    monkeypatch.setattr(series, "KEY_ROWS", 7)
    for seed in range(150):
        rng = random.Random(seed)
        rows = [{"g": rng.choice("abc"), "t": rng.randrange(12), "x": n} for n in range(rng.randint(1, 30))]
        keys = rng.choice([[], ["g"], ["t"], ["g", "t"]])
        rows.sort(key=lambda row: [row[key] for key in keys])
        how = rng.randint(1, 5), rng.randint(1, 6), rng.choice([None, "g"]), rng.choice([None, "t"])
        windows = fl.as_dataset(rows).windows(how[0], stride=how[1], by=how[2], order=how[3])
        expected = by_hand(rows, *how)
        assert listed(windows) == expected, seed
        picks = rng.choices(range(len(expected)), k=9) if expected else []
        assert served(windows.select(picks), 9, num_workers=0) == [expected[pick] for pick in picks], seed


ROWS = [{"g": n // 8, "t": n % 8, "x": n * 1.5} for n in range(24)]


def read(path, monkeypatch=None):
    if monkeypatch:
        monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    return fl.read(fl.write(ROWS, path))


def in_chunks(monkeypatch):
    monkeypatch.setattr(adapters, "JOINED_BYTES", 0)
    return fl.as_dataset(pa.Table.from_batches(pa.Table.from_pylist(ROWS).to_batches(5)))


def in_parts(monkeypatch):
    monkeypatch.setattr(stored, "PART_BYTES", 1)
    monkeypatch.setattr("feedline.data.scanning.BLOCK", 8)
    return fl.as_dataset(ROWS).cache("saved")


def arrays(monkeypatch):
    np.savez("rows.npz", **fl.as_dataset(ROWS).take(range(24)))
    return fl.read("rows.npz")


def mapped(monkeypatch):
    np.save("rows.npy", np.array([tuple(row.values()) for row in ROWS], [("g", "i8"), ("t", "i8"), ("x", "f8")]))
    return fl.as_dataset(np.load("rows.npy", mmap_mode="r"))


SOURCES = {
    "table": lambda _: fl.as_dataset(ROWS),
    "decoded": lambda _: read("rows.jsonl"),
    "indexed": lambda patch: read("rows.jsonl", patch),
    "converted": lambda patch: read("rows.parquet", patch),
    "chunks": in_chunks,
    "saved in parts": in_parts,
    "arrays": arrays,
    "mapped": mapped,
    "own object": lambda _: fl.as_dataset(deque(ROWS)),
    "map": lambda _: fl.as_dataset(range(24)).map(ROWS.__getitem__),
    "map_batches": lambda _: fl.as_dataset(ROWS).map_batches(dict),
    "flat_map": lambda _: fl.as_dataset(range(3)).flat_map(lambda g: ROWS[8 * g : 8 * g + 8]),
    "built-in": lambda _: fl.as_dataset(ROWS).rename({"x": "y"}).cast({"y": "float32"}).rename({"y": "x"}),
    "with_index": lambda _: fl.as_dataset(ROWS).with_index("n"),
    "slice": lambda _: fl.as_dataset(ROWS)[2:],
    "every other": lambda _: fl.as_dataset(ROWS)[::2],
    "backwards": lambda _: fl.as_dataset(ROWS)[::-1],
    "with a hole": lambda _: fl.as_dataset(ROWS).filter(lambda row: row["t"] != 4),
    "swapped": lambda _: fl.as_dataset(ROWS).select([0, 2, 1, 3, 4]),
    "concat": lambda _: fl.concat([fl.as_dataset(ROWS[:8]).cast({"t": "int8"}), ROWS[8:]]),
    "many": lambda _: fl.concat([ROWS[n : n + 2] for n in range(0, 24, 2)]),
    "mix": lambda _: fl.mix([ROWS[:8], ROWS[8:16]], [1, 1]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_kind_of_dataset_gives_its_rows_in_windows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = SOURCES[name](monkeypatch)
    for options in {}, {"by": "g"}, {"by": "g", "order": "t", "stride": 2}:
        windows, expected = source.windows(4, **options), by_hand(listed(source), 4, **options)
        assert listed(windows) == served(windows) == expected
        assert served(windows[::-1], 99) == expected[::-1]
        assert windows.column("x").tolist() == [row["x"] for row in expected]
    assert windows.column("g").tolist() == [row["g"] for row in expected]
    assert listed(pickle.loads(pickle.dumps(windows))) == expected


def test_every_form_of_column_gains_a_first_axis():
    days = np.arange(3).astype("datetime64[D]")
    columns = {
        "vector": np.arange(6, dtype=np.float16).reshape(3, 2),
        "by_column": np.asfortranarray(np.arange(6).reshape(3, 2)),
        "flag": np.array([True, False, True]),
        "day": days,
        "text": ["a", None, "c"],
        "ragged": [[1], [], [2, 3]],
        "object": [{"k": 1}, "b", None],
        "json": pa.array(['{"k": 1}', "2", None], pa.json_(pa.large_string())),
        "gaps": [1, None, 3],
    }
    windows = fl.as_dataset(columns).windows(2)
    batch = windows.fill_missing({"gaps": -1}).take([1, 0])
    for name in "vector", "by_column", "flag", "day":
        assert batch[name].dtype == columns[name].dtype
        assert np.array_equal(batch[name], [columns[name][1:], columns[name][:2]])
    assert batch["text"] == [[None, "c"], ["a", None]]
    assert batch["ragged"] == [[[], [2, 3]], [[1], []]]
    assert batch["object"] == [["b", None], [{"k": 1}, "b"]]
    assert batch["json"] == [[2, None], [{"k": 1}, 2]]
    assert batch["gaps"].tolist() == [[-1, 3], [1, -1]]
    assert windows.cast({"gaps": "float32"}).column("gaps").shape == (2, 2)
    assert plain(list(windows.cache())) == plain(list(windows))


@pytest.mark.parametrize(("dtype", "shape", "length"), [("u1", (), 1027), ("f4", (3,), 101), ("M8[s]", (), 1024)])
def test_long_windows_of_any_size_in_bytes_are_those_of_numpy(dtype, shape, length):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 250, (3000, *shape)).astype(dtype)
    starts = np.append(rng.integers(0, 3000 - length, 600), [0, 3000 - length])
    batch = fl.as_dataset({"x": values}).windows(length).take(starts)
    assert batch["x"].dtype == values.dtype
    assert np.array_equal(batch["x"], values[starts[:, None] + np.arange(length)])


def test_a_loader_holds_less_in_batches_than_the_series_takes():
    values = np.zeros(5_000_000, np.float32)
    loader = fl.DataLoader(fl.as_dataset(values).windows(512).cast({0: "float32"}), 64, True, steps=400, num_workers=2)
    next(iter(loader))
    memory.release()
    tracemalloc.start()
    try:
        deque(loader, 0)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes
    finally:
        tracemalloc.stop()


def test_tuples_and_bare_values_stay_so():
    steps, group = fl.as_dataset((np.arange(4), np.array([7, 7, 8, 8]))).windows(2, by=1)[1]
    assert (steps.tolist(), group) == ([2, 3], 8)
    assert fl.as_dataset(range(4)).windows(3).take([1, 0]).tolist() == [[1, 2, 3], [0, 1, 2]]


def test_nothing_is_copied_for_the_windows_and_a_batch_is_a_copy():
    assert fl.as_dataset(range(10**12)).windows(512, stride=3)[-1][[0, -1]].tolist() == [10**12 - 514, 10**12 - 3]
    values = np.arange(100_000)
    rows = fl.as_dataset({"g": values // 50_000, "t": values, "x": values})
    windows = rows.windows(512, by="g", order="t")
    assert len(pickle.dumps(windows)) < len(pickle.dumps(rows)) + 2000
    batch = windows.take([0, 1])
    batch["x"][0] = -1
    assert (batch["x"][1, 0], values[1]) == (1, 1)


def test_a_function_before_windows_gets_a_shared_row_once_in_a_batch():
    calls = []
    windows = fl.as_dataset(range(50)).map(lambda n: calls.append(n) or n).windows(10)
    calls.clear()
    windows.take([3, 0, 30, 3])
    assert calls == [*range(13), *range(30, 40)]


def test_transforms_after_windows_see_whole_windows():
    rows = fl.as_dataset({"a": [1, 2, 3], "b": [4, 5, 6]})
    assert rows.stack("x", ["a", "b"]).windows(2)[1]["x"].tolist() == [[2, 5], [3, 6]]
    windows = rows.windows(2)
    assert windows.stack("x", ["a", "b"])[1]["x"].tolist() == [2, 3, 5, 6]
    assert windows.map_batches(lambda batch: {"y": batch["a"][:, -1]}).column("y").tolist() == [2, 3]
    assert listed(windows.filter(lambda row: row["a"][0] > 1)) == [{"a": [2, 3], "b": [5, 6]}]
    assert fl.mix([windows, windows[::-1]], [1, 1]).column("a").tolist() == [[1, 2], [2, 3], [2, 3], [1, 2]]
    assert windows.windows(2).column("a").tolist() == [[[1, 2], [2, 3]]]


def test_standardize_after_windows_scales_all_steps_alike():
    rows = fl.as_dataset({"a": [0, 2, 4], "b": [1, None, 3], "v": [[0, 10], [2, 10], [4, 10]]})
    scaled = rows.windows(2).rename({"a": "c"}).cache().standardize(["c", "b", "v"])
    assert scaled.moments == {"c": (2, 2**0.5), "b": (2, 1), "v": ([2, 10], [2**0.5, 0])}
    first = rows.standardize(["a", "b", "v"])
    later = rows.windows(2).standardize(["a", "b", "v"], first.moments)
    assert repr(listed(later)) == repr(listed(first.windows(2)))
    assert first.windows(2).moments == first.moments


def test_processes_give_the_same_batches():
    windows = fl.as_dataset(SALES).windows(2, by="shop", order="day")
    options = {"shuffle": True, "num_workers": 1}
    assert served(windows, **options, executor="processes") == served(windows, **options, executor="threads")


def test_a_warning_counts_the_groups_that_are_too_short():
    rows = fl.as_dataset(SALES)
    with pytest.warns(UserWarning, match='1 of the 2 groups of "shop" has fewer than 4 .* 3 of 8 rows.* "a", with 3'):
        assert len(rows.windows(4, by="shop")) == 2
    with pytest.warns(UserWarning, match="no window of 9 rows, since the dataset has only 8"):
        assert rows.windows(9).take([])["sold"].shape == (0, 9)
    assert rows[:0].windows(2, by="shop", order="day").columns == list(SALES)


@pytest.mark.parametrize("role", ["by", "order"])
@pytest.mark.parametrize("key", ["1", "1.5", '"2024-01-01"'])
def test_a_missing_key_names_its_line_and_column(role, key, tmp_path, monkeypatch):
    monkeypatch.setattr(series, "KEY_ROWS", 2)
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"k": {k}, "x": 0}}\n' for k in [key, key, key, "null", key]))
    with advised(fl.DataError, 'a.jsonl, line 4, column "k"', f"{role}= needs one", "fill_missing", "filter"):
        fl.read(path).windows(2, **{role: "k"})
    assert len(fl.read(path).fill_missing({"k": fl.read(path)[0]["k"]}).windows(2, **{role: "k"})) == 4


@pytest.mark.parametrize(
    ("keys", "row", "found"),
    [([[1], [2]], 0, r"int64\[1\]"), (["a", "b", 3], 2, "3"), (np.array([0, "NaT"], "datetime64[h]"), 1, "missing")],
)
def test_keys_that_cannot_be_compared_name_their_row(keys, row, found):
    with pytest.raises(fl.DataError, match=f'row {row}, column "k": .*{found}'):
        fl.as_dataset({"k": keys}).windows(1, order="k")


@pytest.mark.parametrize("role", ["by", "order"])
def test_an_empty_cell_of_text_is_a_missing_key(role, tmp_path):
    (path := tmp_path / "a.csv").write_text("k,x\n2024-01-02,1\n,2\n2024-01-02,3\n")
    with advised(fl.DataError, 'a.csv, line 3, column "k": the text is empty', "filter"):
        fl.read(path).windows(2, **{role: "k"})
    assert fl.read(path).filter(lambda row: row["k"]).windows(2, **{role: "k"}).column("x").tolist() == [[1, 3]]


def test_dates_in_text_are_sorted_as_times_and_other_text_warns():
    def order_of(times):
        return fl.as_dataset({"t": times}).with_index("n").windows(2, order="t")[0]["n"].tolist()

    assert order_of(["2024-10-27T02:15+01:00", "2024-10-27T02:45+02:00"]) == [1, 0]
    assert order_of([datetime.datetime(2024, 1, day, tzinfo=datetime.UTC) for day in (2, 1)]) == [1, 0]
    assert order_of(["2024-10", "2024-09"]) == order_of([f"2024-01-01 00:00:00.00000000{n}" for n in (2, 1)]) == [1, 0]
    assert order_of(np.array([2**63 + 1, 2**63], np.uint64)) == [1, 0]
    with pytest.warns(UserWarning, match='such as "9/1/2024".*letter by letter'):
        assert order_of(["9/1/2024", "10/1/2024"]) == [1, 0]


def test_a_bad_record_is_named_and_skipping_leaves_out_the_windows_that_hold_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("x\n1\n2\n3\n400\n5\n6\n")
    windows = fl.read(path).cast({"x": "int8"}).windows(2)
    with pytest.raises(fl.DataError, match=r'a\.csv, line 5, column "x"'):
        served(windows)
    loader = fl.DataLoader(windows, 5, on_error="skip")
    with pytest.warns(UserWarning, match="skipped a bad record"):
        assert next(iter(loader))["x"].tolist() == [[1, 2], [2, 3], [5, 6]]
    assert [error.record for error in loader.skipped] == [5]
    with pytest.raises(fl.DataError, match=r'a\.csv, window from line 4, column "x"'):
        served(fl.read(path).windows(2).cast({"x": "int8"}))


def test_a_window_has_the_origin_of_its_first_row_and_counts_for_that_source():
    rows = fl.as_dataset(SALES)
    windows = rows.windows(3, by="shop", order="day")
    assert [windows.cache().origin(i) for i in range(4)] == [[(0, None, row)] for row in (6, 2, 4, 3)]
    both = fl.mix({"one": rows.cast({"shop": str}), "two": rows.map(lambda row: {**row, "shop": "c"})}, [1, 1])
    loader = fl.DataLoader(both.windows(3, by="shop"), 10, steps=1)
    list(loader)
    assert loader.consumed == {"one": 4, "two": 6}


def test_states_and_saved_caches_tell_other_windows_apart(tmp_path):
    rows = fl.as_dataset({"a": [0, 1] * 4, "b": [1, 1, 0, 0] * 2, "x": range(8)})
    options = [{"by": "a"}, {"by": "b"}, {"by": "a", "order": "b"}, {"by": "a", "stride": 2}, {}]
    all_windows = [rows.windows(2, **own) for own in options] + [rows.windows(3)]
    assert [listed(windows.cache(tmp_path)) for windows in all_windows] == list(map(listed, all_windows))
    state = fl.DataLoader(rows.windows(2, by="a"), 2).state_dict()
    fl.DataLoader(all_windows[0], 2).load_state_dict(state)
    for windows in all_windows[1:]:
        with pytest.raises(fl.StateError):
            fl.DataLoader(windows, 2).load_state_dict(state)


def test_wrong_calls_are_refused_with_the_one_that_works():
    rows = fl.as_dataset(SALES)
    for options in {"length": 0}, {"stride": 0}, {"by": "store"}, {"order": "time"}, {"by": "day", "order": "day"}:
        with pytest.raises(ValueError, match=r"at least 1|no column|both name"):
            rows.windows(**{"length": 2, **options})
    with advised(ValueError, "Put that after windows"):
        rows.random_map(lambda row, rng: row).windows(2)
    stream = fl.Stream.from_generator(lambda seed: rows)
    with advised(AttributeError, "fl.read", "pack"):
        stream.windows(2)


LONG = fl.as_dataset({"shop": np.arange(40) % 4, "day": np.arange(40) // 4, "x": np.arange(40)})
LATER = {
    "nothing": lambda windows: windows,
    "cast": lambda windows: windows.cast({"x": "float32"}),
    "map": lambda windows: windows.map(dict),
    "cache": lambda windows: windows.cache(),
    "flat_map": lambda windows: windows.flat_map(lambda row: [row]),
    "filter": lambda windows: windows.filter(bool)[1:],
    "concat": lambda windows: fl.concat([windows, windows]),
    "mix": lambda windows: fl.mix([windows, windows], [1, 1]),
    "pickle": lambda windows: pickle.loads(pickle.dumps(windows)),
}


def values(part):
    return set(part.column("x").ravel().tolist())


@pytest.mark.parametrize("later", LATER)
def test_a_shuffled_split_of_overlapping_windows_is_refused_unless_it_keeps_series_whole(later):
    windows = LATER[later](LONG.windows(3, by="shop").with_index("n"))
    for options in {}, {"stratify": "shop"}, {"group": "n"}:
        with advised(ValueError, "overlap", 'group="shop"', "shuffle=False"):
            windows.split([1, 1], **options)
    train, held = map(values, windows.split([1, 1], group="shop"))
    assert train
    assert held
    assert not train & held


def test_the_column_of_series_is_followed_through_new_names():
    windows = LONG.windows(3, by="shop").with_index("n")
    assert len(windows.rename({"shop": "store"}).split([1, 1], group="store")) == 2
    for other in windows.drop("shop").rename({"n": "shop"}), LONG.windows(3).drop("shop").with_index("shop"):
        with pytest.raises(ValueError, match=r"call windows on each part\.$"):
            other.split([1, 1], group="shop")


def test_splits_that_leak_otherwise_warn_and_the_advised_ones_do_not():
    with pytest.warns(UserWarning, match='two sides of a cut.*stratify="shop"'):
        LONG.windows(3, by="shop").split([1, 1], shuffle=False)
    with pytest.warns(UserWarning, match="from a shuffled split.*shuffle=False"):
        LONG.split([3, 1])[0].cast({"x": "int8"}).cache().windows(3, order="day")
    train, held = (part.windows(3, by="shop") for part in LONG.split([1, 1], stratify="shop", shuffle=False))
    assert max(values(train)) < min(values(held))
    assert [len(part.windows(3, by="shop")) for part in LONG.split([3, 1], group="shop")] == [24, 8]
    train, held = map(values, LONG.windows(3, stride=3, by="shop").split([1, 1]))
    assert not train & held


@pytest.mark.parametrize("form", ["columns", "rows", "file"])
@pytest.mark.parametrize("names", [["shop"], ["day"], ["shop", "day"]])
def test_labels_are_the_same_arrays_whether_they_are_numbered_before_or_after(names, form, tmp_path):
    rows = fl.as_dataset(SALES)
    path = fl.write(rows, tmp_path / "a.jsonl")
    rows = {"columns": rows, "rows": fl.as_dataset(list(rows)), "file": fl.read(path)}[form]
    for numbered in lambda own: own.encode_labels(names), lambda own: own.hash_labels(names, 50):
        before, after = numbered(rows).windows(3), numbered(rows.windows(3))
        assert repr(after) == repr(before)
        for name in names:
            assert isinstance(found := after.column(name), np.ndarray)
            assert found.tolist() == before.column(name).tolist()
