"""A chain of built-in transforms computes only the columns that are asked for."""

import numpy as np
import pytest

import feedline as fl
from feedline.data.transforms import values

NAMES = [f"c{n}" for n in range(6)]


@pytest.fixture
def filled(monkeypatch):
    """The first value of each column that fill_missing has worked on."""
    seen, fill = set(), values.filled
    monkeypatch.setattr(values, "filled", lambda column, value: seen.update(column[:1]) or fill(column, value))
    return seen


def wide():
    rows = fl.as_dataset({name: np.array([n, np.nan]) for n, name in enumerate(NAMES)})
    return rows.fill_missing(dict.fromkeys(NAMES, 9)).cast(dict.fromkeys(NAMES, "int8"))


ASK = {
    "column": (lambda rows: rows.column("c1"), {1}),
    "encode_labels": (lambda rows: rows.encode_labels("c2"), {2}),
    "keep": (lambda rows: list(fl.DataLoader(rows.keep("c0", "c3"), 2)), {0, 3}),
    "renamed": (lambda rows: rows.rename({"c0": "c1", "c1": "c2", "c2": "c0"}).column("c1"), {0}),
    "stacked": (lambda rows: rows.stack("x", NAMES[4:]).with_index("row").keep("x", "row").take([0]), {4, 5}),
    "joined": (lambda rows: fl.mix([rows[:], fl.concat([rows, rows])], [1, 1]).keep("c4").take([0, 1]), {4}),
}


@pytest.mark.parametrize("name", ASK)
def test_other_columns_are_not_computed(name, filled):
    ask, needed = ASK[name]
    ask(wide())
    assert filled == needed


def random_step(rng, rows, number):
    names = rows.columns
    some = rng.permutation(names)[: rng.integers(1, len(names) + 1)].tolist()
    free = next(name for name in (*NAMES, f"new{number}") if name not in names)
    plain = [name for name in some if rows.take([0])[name].ndim == 1]
    steps = [
        lambda: rows.keep(*some),
        lambda: rows.rename(dict(zip(some, [*some[1:], rng.choice([some[0], free]).item()], strict=True))),
        lambda: rows.cast(dict.fromkeys(some, "float32")),
        lambda: rows.fill_missing(dict.fromkeys(some, number)),
        lambda: rows.stack(rng.choice([plain[0], free]).item(), plain) if plain else rows,
        lambda: rows.with_index(free),
        lambda: fl.concat([rows[::-1], rows]),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(40))
def test_a_column_alone_is_as_it_is_among_the_others(seed):
    table = fl.as_dataset({name: np.array([n, np.nan, 2 * n]) for n, name in enumerate(NAMES)})
    rng, rows = np.random.default_rng(seed), table.map_batches(dict) if seed % 4 == 0 else table
    for number in range(6):
        rows = random_step(rng, rows, number)
    (whole,) = fl.DataLoader(rows, len(rows), on_error="skip")  # which computes every column
    for name, column in whole.items():
        for alone in rows.column(name), rows.keep(name).take(range(len(rows)))[name]:
            np.testing.assert_array_equal(alone, column, strict=True)


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_fault_in_a_dropped_column_still_skips_its_row():
    rows = fl.as_dataset({"x": [1, 2, 3], "y": [0, 0.5, 1]}).cast({"x": "int8", "y": "int8"}).keep("x")
    assert [batch["x"].tolist() for batch in fl.DataLoader(rows, 3, on_error="skip")] == [[1, 3]]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_fault_in_a_dropped_column_skips_its_row_whatever_the_tasks_and_workers(tmp_path, num_workers):
    fl.write(fl.as_dataset({"x": np.arange(200), "y": [0.0, 0, 0, 0.5] * 50}), tmp_path / "rows.jsonl")
    rows, stream = (opened(tmp_path / "rows.jsonl").cast({"y": "int8"}).keep("x") for opened in (fl.read, fl.stream))
    mixed = fl.mix([stream.limit(100), stream.keep("x").limit(100)], [1, 1]).map(dict)
    for source in rows, stream, mixed:
        loader = fl.DataLoader(source, 4, on_error="skip", num_workers=num_workers)
        with pytest.warns(UserWarning, match="skipped a bad record"):
            served = np.concatenate([batch["x"] for batch in loader])
        assert (len(served), set(served % 4)) == (150, {0, 1, 2})


def test_a_row_of_a_parquet_stream_keeps_its_place_in_a_bucket_though_it_is_skipped(tmp_path):
    ids = [[0.5 if n == 5 else n] * (1 + n % 3) for n in range(12)]
    fl.write(fl.as_dataset({"ids": ids}), tmp_path / "rows.parquet")
    rows = fl.stream(tmp_path / "rows.parquet").cast({"ids": "int8"})
    with pytest.warns(UserWarning, match="skipped a bad record"):
        batches = [
            batch["ids"][:, 0].tolist() for batch in fl.DataLoader(rows, 4, bucket_by="ids", pad=0, on_error="skip")
        ]
    assert batches == [[0, 3, 6], [9, 1, 4, 7], [10, 2, 8, 11]]
