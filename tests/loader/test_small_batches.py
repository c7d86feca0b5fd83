"""A task of many small batches shares its reading, and gives what each batch would give alone."""

import itertools
import warnings
from collections import namedtuple

import numpy as np
import pytest

import feedline as fl
from feedline.data.datasets.table import Table
from feedline.loader.single_rows import SingleRows
from feedline.loader.state import read

ROWS = 60
Point = namedtuple("Point", "x ids")
BUFFER = np.zeros(3)


def table():
    return fl.as_dataset({"x": np.arange(ROWS), "ids": [[n] * (n % 4) for n in range(ROWS)], "s": ["a", None] * 30})


def reusing(row):
    BUFFER[:] = row["x"]
    return {"ids": BUFFER}


def failing(row):
    if row["x"] % 7 == 6:
        raise fl.DataError("bad")
    return row


FUNCTIONS = {
    "same": dict,
    "numbers": lambda row: {"ids": row["ids"][:1], "f": row["x"] / 2, "b": row["x"] > 3, "n": np.int8(row["x"])},
    "huge": lambda row: {"ids": [1, 2], "x": 2 ** (row["x"] + 10)},
    "lists": lambda row: {"ids": list(range(row["x"] % 3)), "words": ["a"] * (row["x"] % 2), "json": {"k": 1}},
    "matrix": lambda row: {"ids": np.full((2, row["x"] % 3 + 1), row["x"], np.uint8).T, "zero": np.array(1.5)},
    "tuple": lambda row: (row["ids"], row["x"], b"raw"),
    "nested": lambda row: (row["ids"], (row["x"], 1), {"k": 2}),
    "named": lambda row: Point(row["x"], row["ids"]),
    "bare": lambda row: row["ids"],
    "reusing": reusing,
    "failing": failing,
    "none": lambda row: row if row["x"] < 40 else None,
    "stop": lambda row: row if row["x"] < 40 else next(iter(())),
}
PADS = [None, 0, -1, {"ids": fl.Pad(0, side="left")}, {"ids": fl.Pad(0, attention_mask="mask")}, {"x": 0}]


def spelled(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist(), value.flags.writeable
    if isinstance(value, fl.Ragged):
        return "ragged", spelled(value.values), spelled(value.offsets)
    if isinstance(value, dict):
        return [(name, spelled(item)) for name, item in value.items()]
    return (type(value), list(map(spelled, value))) if isinstance(value, tuple | list) else value


def outcome(rows, size, **options):
    batches, loader = [], fl.DataLoader(rows, size, **options)
    with warnings.catch_warnings(action="ignore"):
        try:
            batches.extend(loader)
        except Exception as error:
            batches.append((type(error), str(error), getattr(error, "__notes__", None)))
    return spelled(batches), list(map(str, loader.skipped))


class Items:
    def __init__(self, function):
        self.function, self.rows = function, table()

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return self.function(self.rows[index])


SOURCES = {
    "map": lambda function: table().map(function),
    "two maps": lambda function: table().random_map(lambda row, rng: {**row, "u": rng.random()})[:55].map(function),
    "object": Items,
    "stream": lambda function: fl.mix([table(), fl.Stream.from_generator(tuple)], [1, 0]).map(function),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_batches_are_those_of_tasks_of_one_batch(function, source):
    rows = SOURCES[source](FUNCTIONS[function])
    cases = [(1, {"pad": pad}) for pad in PADS] + [(1, {"on_error": "skip"}), (3, {"on_error": "skip", "pad": 0})]
    for size, options in cases:
        assert outcome(rows, size, num_workers=1, executor="threads", **options) == outcome(
            rows, size, prefetch=0, **options
        )


def test_single_rows_are_read_together_and_not_made_into_columns(monkeypatch):
    fetches, made = [], []
    fetch, batch = Table._fetch, SingleRows.batch
    monkeypatch.setattr(Table, "_fetch", lambda *arguments: fetches.append(1) or fetch(*arguments))
    monkeypatch.setattr(SingleRows, "batch", lambda *arguments: made.append(batch(*arguments)) or made[-1])
    monkeypatch.setattr("feedline.loader.setup.TASK_SECONDS", 100)
    assert len(list(fl.DataLoader(fl.as_dataset({"x": np.arange(2000)}).map(dict), 1))) == 2000
    assert len(fetches) < 40
    assert sum(batch is not None for batch in made) > 1900


def test_a_filter_at_batch_size_one_reads_many_rows_at_once_but_begins_with_few(tmp_path):
    tested = []
    fl.write(fl.as_dataset({"x": np.arange(5000)}), tmp_path / "rows.jsonl")
    rows = fl.stream(tmp_path / "rows.jsonl").filter(lambda row: tested.append(1) or row["x"] % 1000 == 0)
    assert (next(iter(rows)), len(tested)) == ({"x": 0}, 1)
    loader = fl.DataLoader(rows, 1)
    assert [batch["x"].tolist() for batch in itertools.islice(loader, 4)] == [[0], [1000], [2000], [3000]]
    assert read(loader.state_dict()).position.block["number"] < 20


def test_the_rows_before_a_filters_error_come_first_though_they_were_read_with_it(tmp_path):
    fl.write(table(), tmp_path / "rows.jsonl")
    rows = fl.stream(tmp_path / "rows.jsonl").filter(lambda row: 1 / (row["x"] - 27))
    for source, count in (rows, 27), (fl.DataLoader(rows, 2), 13):
        served = iter(source)
        assert len(list(itertools.islice(served, count))) == count
        with pytest.raises(ZeroDivisionError):
            next(served)


def test_filtered_rows_of_a_mix_keep_their_own_columns_one_at_a_time(tmp_path):
    for name in "ab":
        fl.write(fl.as_dataset({name: np.arange(9)}), tmp_path / f"{name}.jsonl")
    a, b = (fl.stream(tmp_path / f"{name}.jsonl") for name in "ab")
    for rows in fl.mix([a, b], [1, 1]).filter(bool), fl.mix([a.filter(bool), b.filter(bool)], [1, 1]):
        assert list(rows) == [{name: n} for n in range(9) for name in "ab"]
