"""`on_error="skip"` on `read`, `cache` and `filter`, and what skipping costs."""

import pickle
import warnings

import numpy as np
import pytest

import feedline as fl
from feedline.data.transforms import values
from feedline.formats import decoded


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text("".join('{"x": \n' if n in (0, 4) else f'{{"x": {n}}}\n' for n in range(8)))


def warned_once(make, text):
    with warnings.catch_warnings(record=True, action="ignore") as caught:  # JAX warns of each fork, once it has run
        warnings.simplefilter("always", UserWarning)
        made = make()
    assert [text in str(warning.message) and warning.filename == __file__ for warning in caught] == [True]
    return made


def lines(rows):
    return [(error.path, error.record) for error in rows.skipped]


def refuse_sixes(row):
    if row["x"] == 6:
        raise fl.DataError("a six", column="x")
    return row


@pytest.mark.parametrize("large", [False, True])
def test_read_leaves_bad_records_out(large, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0 if large else decoded.SMALL_BYTES)
    rows = warned_once(lambda: fl.read("a.jsonl", on_error="skip"), "skipped 2 bad records")
    assert rows.column("x").tolist() == [1, 2, 3, 5, 6, 7]
    assert lines(rows) == lines(pickle.loads(pickle.dumps(rows[1:].map(dict)))) == [("a.jsonl", 1), ("a.jsonl", 5)]
    assert rows.origin(3) == [(0, "a.jsonl", 6)]
    assert [len(fl.DataLoader(rows, 3, shard=(rank, 2))) for rank in range(2)] == [1, 1]
    warned_once(lambda: fl.read("a.jsonl"), "2 of 8 records are bad")


def test_read_leaves_out_a_file_of_a_folder_that_is_not_text(tmp_path):
    (tmp_path / "texts/pos").mkdir(parents=True)
    (tmp_path / "texts/pos/1.txt").write_bytes(b"caf\xe9")
    (tmp_path / "texts/pos/2.txt").write_text("fine")
    rows = warned_once(lambda: fl.read("texts", fl.TextFolder(), on_error="skip"), "skipped 1 bad record,")
    assert (rows.column("text"), lines(rows)) == (["fine"], [("texts/pos/1.txt", None)])


def test_with_no_bad_record_nothing_changes(tmp_path, recwarn):
    (tmp_path / "b.csv").write_text("x\n1\n2\n3\n")
    state = fl.DataLoader(fl.read("b.csv"), 2).state_dict()
    for rows in fl.read("b.csv", on_error="skip"), fl.read("b.csv").cache("saved", on_error="skip"):
        assert (rows.skipped, fl.DataLoader(rows, 2).state_dict()) == ([], state)
    assert not recwarn


@pytest.mark.filterwarnings("ignore:2 of 8 records")
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"folder": "saved", "key": "1"}])
def test_cache_leaves_bad_records_out(options):
    source = fl.read("a.jsonl").map(refuse_sixes)
    with pytest.raises(fl.DataError, match="line 1"):
        source.cache(**options)
    made = [warned_once(lambda: source.cache(**options, on_error="skip"), "skipped 3 bad") for _ in range(2)]
    for rows in made:
        assert rows.column("x").tolist() == [1, 2, 3, 5, 7]
        assert lines(rows) == [("a.jsonl", 1), ("a.jsonl", 5), ("a.jsonl", 7)]
        assert str(rows.skipped[2]) == 'a.jsonl, line 7, column "x": a six'
        assert rows.origin(4) == [(0, "a.jsonl", 8)]
    fl.DataLoader(made[1], 2).load_state_dict(fl.DataLoader(made[0], 2).state_dict())
    with pytest.raises(fl.DataError, match="line 1"):  # it does not find the cache that left rows out
        source.cache(**options)


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_state_tells_caches_that_skipped_other_rows_apart():
    def without(number):
        rows = fl.as_dataset(range(4)).map(lambda n: "?" if n == number else str(n)).cast({0: "int64"})
        return fl.DataLoader(rows.cache(on_error="skip"), 2)

    with pytest.raises(fl.StateError, match="the data differs"):
        without(1).load_state_dict(without(2).state_dict())


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("folder", [None, "saved"])
def test_a_cache_of_nothing_but_bad_records_is_empty(folder):
    rows = fl.as_dataset({"x": [6, 6]}).map(refuse_sixes).cache(folder, key=folder, on_error="skip")
    assert (len(rows), list(rows), len(rows.skipped)) == (0, [], 2)


@pytest.mark.filterwarnings("ignore:2 of 8 records")
@pytest.mark.parametrize("workers", [None, 2])
def test_filter_leaves_bad_records_out(workers):
    source = fl.read("a.jsonl")
    rows = warned_once(
        lambda: source.filter(lambda row: refuse_sixes(row)["x"] > 1, num_workers=workers, on_error="skip"), "skipped 3"
    )
    assert (rows.column("x").tolist(), [error.record for error in rows.skipped]) == ([2, 3, 5, 7], [1, 5, 7])


@pytest.mark.filterwarnings("ignore:skipped")
def test_skipped_lists_those_of_every_step_once():
    read = fl.read("a.jsonl", on_error="skip")
    cached = read.map(refuse_sixes).cache(on_error="skip")
    assert [error.record for error in fl.concat([cached, cached[:2], read]).skipped] == [1, 5, 7]


@pytest.mark.parametrize(
    "operation", [lambda rows, **how: rows.cache(**how), lambda rows, **how: rows.filter(bool, **how)]
)
def test_other_exceptions_are_never_skipped(operation):
    rows = fl.as_dataset(range(3)).map(lambda n: 1 // n)
    with pytest.raises(ZeroDivisionError):
        operation(rows, on_error="skip")
    with pytest.raises(ValueError, match="on_error"):
        operation(rows, on_error="ignore")


SERVE = {
    "loader": lambda rows, **how: np.concatenate([b["x"] for b in fl.DataLoader(rows, 1024, on_error="skip", **how)]),
    "cache": lambda rows: rows.cache(on_error="skip").column("x"),
    "stream": lambda rows: SERVE["loader"](fl.concat([rows, fl.Stream.from_generator(lambda _: [])]).filter(bool)),
}


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("share", [0.002, 0.1, 0.5])
@pytest.mark.parametrize("serve", SERVE)
def test_a_function_is_called_at_most_twice_for_a_row(serve, share):
    bad, calls = np.random.default_rng(0).random(2048) < share, []

    def check(row):
        calls.append(row["x"])
        if bad[row["x"]]:
            raise fl.DataError("bad")
        return row

    assert SERVE[serve](fl.as_dataset({"x": np.arange(2048)}).map(check)).tolist() == np.flatnonzero(~bad).tolist()
    assert np.bincount(calls).max() == 2


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("serve", SERVE)
def test_built_in_work_sees_a_row_only_a_few_times(serve, monkeypatch):
    seen, cast = [], values.cast
    monkeypatch.setattr(values, "cast", lambda column, dtype: seen.append(len(column)) or cast(column, dtype))
    numbers = np.where(np.random.default_rng(0).random(2048) < 0.2, 0.5, np.arange(2048.0))
    assert SERVE[serve](fl.as_dataset({"x": numbers}).cast({"x": "int64"})).tolist() == numbers[numbers != 0.5].tolist()
    assert sum(seen) < 6 * 2048


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("odd", [{"y": 1}, {"x": np.zeros((1, 2))}])
def test_rows_that_differ_from_most_are_found_together_and_only_they(odd):
    calls = []

    def make(n):
        calls.append(n)
        if n == 3:
            raise fl.DataError("bad")
        return odd if n % 10 in (0, 4, 5, 6) else {"x": np.full((1, 1), n)}

    served = SERVE["loader"](fl.as_dataset(range(1000)).map(make))
    assert served.ravel().tolist() == [n for n in range(1000) if n % 10 not in (0, 4, 5, 6) and n != 3]
    assert len(calls) < 5 * 1000


@pytest.mark.filterwarnings("ignore:skipped")
def test_collate_fn_gets_only_the_batch_that_is_served():
    got = []
    rows = fl.as_dataset({"x": [6, 1, 6, 2, 3, 6, 4]}).map(refuse_sixes)
    assert list(fl.DataLoader(rows, 7, on_error="skip", collate_fn=lambda rows: got.append(rows) or len(rows))) == [4]
    assert len(got) == 1


def test_an_odd_row_is_skipped_in_a_batch_that_fill_last_has_repeated_it_in():
    rows = fl.as_dataset(range(3)).map(lambda n: {"odd" if n == 1 else "x": n})
    loader = fl.DataLoader(rows, 5, on_error="skip", fill_last="real")
    with pytest.warns(UserWarning, match="skipped a bad record"):
        assert [batch["x"].tolist() for batch in loader] == [[0, 2, 0, 2, 0]]
    assert [error.record for error in loader.skipped] == [1]


def test_a_list_beside_numbers_is_sound_once_the_array_before_it_has_been_skipped():
    values = [1, np.zeros((1, 2)), 2, [3, 4], 5]
    loader = fl.DataLoader(fl.as_dataset(range(5)).map(lambda n: {"x": values[n]}), 5, on_error="skip")
    with pytest.warns(UserWarning, match="skipped a bad record"):
        assert [batch["x"] for batch in loader] == [[1, 2, [3, 4], 5]]
