"""Errors point at their row and arrive at their batch; skipping loses only the bad records."""

import copy
import traceback

import numpy as np
import pytest

import feedline as fl

WORKERS = [0, None, 3]


class BrokenError(Exception):
    pass


def fails_on(bad, error=BrokenError):
    def explode(row):
        if row in bad:
            raise error("no good")
        return row

    return explode


def until_error(loader, error):
    rows = []
    with pytest.raises(error) as caught:  # noqa: PT012
        for batch in loader:
            rows += (batch["x"] if isinstance(batch, dict) else batch).tolist()
    return rows, caught.value


def numbers(size, streamed):
    return fl.Stream.from_generator(lambda _: range(size)) if streamed else fl.as_dataset(range(size))


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("bad", np.random.default_rng(0).integers(0, 600, 3).tolist())
def test_a_users_exception_arrives_at_its_batch_with_its_type_traceback_and_row(bad, streamed, workers):
    loader = fl.DataLoader(numbers(600, streamed).map(fails_on({bad})), 8, num_workers=workers)
    rows, error = until_error(loader, BrokenError)
    assert rows == list(range(bad - bad % 8))
    assert error.__notes__ == [f"Raised on row {bad}."]
    assert 'in explode\n    raise error("no good")' in "".join(traceback.format_exception(error))
    assert loader.state_dict()["row"] == len(rows)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_built_in_error_arrives_at_its_batch_though_a_task_has_many(workers):
    values = np.zeros(5000, np.int64)
    values[4321] = 300
    rows, error = until_error(
        fl.DataLoader(fl.as_dataset({"x": values}).cast({"x": "int8"}), 10, num_workers=workers), fl.DataError
    )
    assert len(rows) == 4320
    assert (error.record, error.column) == (4321, "x")
    assert str(error) == 'row 4321, column "x": the value 300 does not fit int8. Choose a wider type.'


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("where", ["generator", "filter"])
def test_the_whole_batches_before_a_failure_in_a_stream_come_first(where, workers):
    explode = fails_on({42})
    if where == "generator":
        stream = fl.Stream.from_generator(lambda _: map(explode, range(99)))
    else:
        stream = numbers(99, True).filter(lambda row: explode(row) >= 0)
    rows, error = until_error(fl.DataLoader(stream, 4, num_workers=workers), BrokenError)
    assert rows == list(range(40))
    assert "row 42" in error.__notes__[0]


def test_an_error_names_the_line_through_splits_joins_and_shuffles(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n2\n3\n")
    (tmp_path / "b.csv").write_text("x\n4\n999\n6\n")
    rows = fl.concat([fl.read(tmp_path / name).cast({"x": "uint8"}) for name in ("a.csv", "b.csv")])
    _, error = until_error(fl.DataLoader(rows.split([1, 0])[0], 4, True), fl.DataError)
    assert (error.path, error.record, error.column) == (str(tmp_path / "b.csv"), 3, "x")
    _, error = until_error(fl.DataLoader(fl.read(tmp_path).map(lambda row: 1 / (row["x"] - 999)), 2), ZeroDivisionError)
    assert error.__notes__ == [f"Raised on row 4 ({tmp_path / 'b.csv'}, line 3)."]


def test_an_exception_from_a_collate_fn_or_map_batches_names_the_batchs_rows():
    def explode(_):
        raise BrokenError

    for loader in (
        fl.DataLoader(range(9), 3, collate_fn=explode),
        fl.DataLoader(numbers(9, False).map_batches(explode), 3),
    ):
        assert "rows [0, 1, 2]" in until_error(loader, BrokenError)[1].__notes__[0]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize("options", [{}, {"bucket_by": "x"}, {"fill_last": "real"}])
@pytest.mark.filterwarnings("ignore:.*bad")
def test_skip_loses_only_the_bad_records_and_lists_each_once(source, options, workers, tmp_path):
    lines = [f"{row},0" if row not in (7, 8, 50) else "1,2,3" for row in range(61)]
    (tmp_path / "rows.csv").write_text("\n".join(["x,y", *lines]))
    loader = fl.DataLoader(source(tmp_path / "rows.csv"), 4, True, on_error="skip", num_workers=workers, **options)
    for _ in range(2):
        batches = list(loader)
        rows = [row for batch in batches for row in batch["x"][batch.get("real", ...)].tolist()]
        assert sorted(rows) == sorted(set(range(61)) - {7, 8, 50})
        assert "fill_last" not in options or {len(batch["x"]) for batch in batches} == {4}
    assert sorted(error.record for error in loader.skipped) == [9, 10, 52]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_map_can_mark_a_row_as_bad_but_its_other_exceptions_are_never_skipped(streamed):
    loader = fl.DataLoader(numbers(8, streamed).map(fails_on({1, 4, 5}, fl.DataError)), 2, on_error="skip")
    with pytest.warns(UserWarning, match="skipped a bad record") as warned:
        assert [batch.tolist() for batch in loader] == [[0], [2, 3], [6, 7]]
    assert len(warned) == 3
    assert [str(error) for error in loader.skipped] == [f"row {row}: no good" for row in (1, 4, 5)]
    until_error(fl.DataLoader(numbers(8, streamed).map(fails_on({1})), 2, on_error="skip"), BrokenError)


@pytest.mark.filterwarnings("ignore:skipped")
def test_bad_records_before_a_streams_filter_are_skipped_too():
    stream = numbers(9, True).map(fails_on({2, 8}, fl.DataError)).filter(lambda row: row != 3)
    loader = fl.DataLoader(stream, 3, on_error="skip")
    assert [batch.tolist() for batch in loader] == [[0, 1, 4], [5, 6, 7]]
    assert [error.record for error in loader.skipped] == [2, 8]


@pytest.mark.filterwarnings("ignore:skipped")
def test_an_emptied_batch_raises_when_sharded():
    loader = fl.DataLoader(numbers(8, False).map(fails_on({4, 5}, fl.DataError)), 2, on_error="skip", shard=(0, 2))
    rows, error = until_error(loader, fl.DataError)
    assert rows == [0, 1]
    assert "other ranks" in str(error)


@pytest.mark.filterwarnings("ignore:skipped a bad record")
@pytest.mark.parametrize("num_workers", [None, 1])
def test_skipping_a_record_changes_no_other_row_twice(num_workers):
    def halved(row):
        if row["n"] == 1:
            raise fl.DataError("bad")
        row["x"] /= 2
        return row

    rows = fl.Stream.from_generator(lambda _: ({"n": n, "x": np.full(1, 8.0)} for n in range(3))).map(halved)
    (batch,) = fl.DataLoader(rows, 3, on_error="skip", num_workers=num_workers)
    assert batch["x"].tolist() == [[4], [4]]


def refuse_ones(row):
    if row["x"] == 1:
        raise fl.DataError("a one")
    return row


def small_table():
    return fl.as_dataset({"x": [0, 1, 2, 3]})


def small_stream():
    return fl.Stream.from_generator(lambda _: small_table())


@pytest.mark.filterwarnings("ignore:skipped a bad record")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("second", [small_table, small_stream])
@pytest.mark.parametrize(
    "join",
    [fl.concat, lambda parts: fl.mix(parts, [1, 1]), lambda parts: fl.mix(parts, [1, 1], length=8)],
    ids=["concat", "mix", "mix to a length"],
)
def test_skipped_tells_apart_the_rows_of_sources_that_have_no_files(join, second, workers):
    rows = join([small_table().map(refuse_ones), second().map(refuse_ones)])
    loader = fl.DataLoader(rows, 4, True, on_error="skip", num_workers=workers)
    assert [sum(len(batch["x"]) for batch in loader) for _ in range(2)] == [6, 6]
    assert sorted(map(str, loader.skipped)) == ["source 0, row 1: a one", "source 1, row 1: a one"]


@pytest.mark.filterwarnings("ignore:skipped a bad record")
def test_skipped_lists_each_row_whose_error_names_the_same_file():
    def unpack(row):
        if row["x"] % 2:
            raise fl.DataError("no such member", path="clips.zip")
        return row

    loader = fl.DataLoader(small_table().map(unpack), 4, True, on_error="skip")
    assert [len(batch["x"]) for _ in range(2) for batch in loader] == [2, 2]
    assert list(map(str, loader.skipped)) == ["clips.zip: no such member"] * 2


def test_a_copy_of_a_loader_lists_its_own_skipped_records(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"x": 1}\n{"x": \n{"x": 3}\n')
    loader = fl.DataLoader(fl.stream(tmp_path / "rows.jsonl"), 4, on_error="skip")
    other = copy.copy(loader)
    with pytest.warns(UserWarning, match="skipped a bad record"):
        list(other)
    assert (len(other.skipped), loader.skipped) == (1, [])
