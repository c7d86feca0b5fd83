"""Streams that look labels up in a file's dictionaries, and transform whole windows at once."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.columns import labels
from feedline.data.streams import prepared
from feedline.formats.columnar import batches as reading

ROWS, GROUP = 3000, 700
CLASSES = {"few": ["<unk>", "w1", "w0"], "many": ["<unk>", *(f"w{n}" for n in range(400))]}


def table(first=0):
    rng = np.random.default_rng(first)

    def words(count):
        return pa.array([f"w{n}" for n in rng.integers(0, count, ROWS)], mask=rng.random(ROWS) < 0.1)

    gaps = pa.array(rng.integers(0, 9, ROWS), mask=rng.random(ROWS) < 0.3)
    return pa.table({"few": words(3), "row": first + np.arange(ROWS), "many": words(450), "site": words(50), "n": gaps})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Files with dictionaries, with none, and with Arrow's own type for them."""
    folder = tmp_path_factory.mktemp("dictionaries")
    pq.write_table(table(), folder / "a.parquet", row_group_size=GROUP)
    pq.write_table(table(ROWS), folder / "b.parquet", use_dictionary=False)
    typed = table(2 * ROWS)
    typed = typed.set_column(0, "few", typed["few"].cast(pa.dictionary(pa.int8(), pa.string())))
    pq.write_table(typed, folder / "c.parquet", row_group_size=GROUP)
    fl.write(fl.as_dataset(table(3 * ROWS)), folder / "d.jsonl")
    with pa.ipc.new_file(folder / "e.arrow", typed.schema) as writer:
        writer.write_table(typed, GROUP)
    return folder


@pytest.fixture(autouse=True, params=["in turn", "ahead"])
def ahead(request, monkeypatch):
    """Small files too are decoded ahead, as large ones are."""
    if request.param == "ahead":
        monkeypatch.setattr(reading, "AHEAD_BYTES", 0)
    return request.param == "ahead"


def encoded(source):
    rows = source.encode_labels(list(CLASSES), CLASSES, unknown="<unk>").hash_labels("site", 1000)
    return rows.fill_missing({"n": -1}).stack("ids", ["few", "many", "site", "n"], "int64")


def texts(column):
    return list(map(str, column.tolist() if isinstance(column, np.ndarray) else column))


def batches(source, size=256, **options):
    return [{name: texts(own) for name, own in batch.items()} for batch in fl.DataLoader(source, size, **options)]


def spelled_out(source):
    """A transform that reads the columns as they are, after which they are plain text."""
    return source.rename({name: name for name in ["few", "many", "site"]})


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ("a.parquet", {}),
        ("e.arrow", {"shuffle": True, "shuffle_buffer": 500}),
        ("*.parquet", {}),
        ("*.parquet", {"shuffle": True, "shuffle_buffer": 500}),
        ("a.parquet", {"shuffle": True, "shuffle_buffer": 50, "num_workers": 1, "executor": "processes"}),
        ("*.parquet", {"shuffle": True, "shard_by": "files", "shuffle_buffer": 500}),
    ],
)
def test_dictionaries_and_prepared_windows_change_no_batch(folder, files, options, monkeypatch):
    quick = batches(encoded(fl.stream(folder / files)), **options)
    monkeypatch.setattr(prepared, "LEAST_COLUMNS", 1000)
    assert quick == batches(encoded(spelled_out(fl.stream(folder / files))), **options)


def test_a_mix_of_coded_and_plain_text_is_looked_up_alike(folder):
    mixed = fl.mix([fl.stream(folder / name) for name in ["a.parquet", "d.jsonl", "e.arrow"]], [1, 1, 1])
    assert batches(encoded(mixed)) == batches(encoded(spelled_out(mixed)))


def test_each_dictionary_is_looked_up_once_and_no_row_is(tmp_path, monkeypatch):
    pq.write_table(table(), tmp_path / "a.parquet")
    asked, number = [], labels.Lookup._number
    monkeypatch.setattr(labels.Lookup, "_number", lambda self, array: asked.append(len(array)) or number(self, array))
    rows = fl.stream(tmp_path / "a.parquet").encode_labels("few", ["w0"], unknown="<unk>").drop("n")
    assert len(batches(rows, num_workers=0)) > 5
    assert asked == [3]


def test_users_see_plain_text_beside_and_before_a_lookup(folder):
    def look(table):
        assert table.schema.types == [pa.large_string()]
        return {"copy": table["few"]}

    rows = fl.stream(folder / "c.parquet").map_batches(look, columns="few", format="arrow")
    found = [(row["copy"], row["site"]) for row in rows.hash_labels(["few", "many"], 9)]
    assert found == [(row["few"], row["site"]) for row in table(2 * ROWS).to_pylist()]


def test_a_bad_label_fails_only_its_own_row(folder):
    def strict():
        rows = fl.stream(folder / "a.parquet").fill_missing({"n": 0, "site": ""})
        rows = rows.encode_labels(["few", "many"], [None, *(f"w{n}" for n in range(449))])
        return rows.stack("ids", ["few", "many", "n", "row"], "int64")

    bad = [row["row"] for row in table().to_pylist() if row["many"] == "w449"]
    loader = fl.DataLoader(strict(), 10)
    with pytest.raises(fl.DataError, match=f'a.parquet, row {bad[0]}, column "many": the label "w449"'):
        list(loader)
    assert loader.stats().batches == bad[0] // 10
    loader = fl.DataLoader(strict(), 100, on_error="skip")
    with pytest.warns(UserWarning, match="skipped a bad record"):
        assert sum(len(batch["ids"]) for batch in loader) == ROWS - len(bad)
    assert [error.record for error in loader.skipped] == bad


def test_a_prepared_window_resumes_and_its_batches_are_the_users_own(folder):
    def loader():
        return fl.DataLoader(encoded(fl.stream(folder / "a.parquet")), 256, shuffle=True, shuffle_buffer=400)

    expected, first = [batch["ids"].tolist() for batch in loader()], loader()
    for step, batch in enumerate(first):
        assert batch["ids"].tolist() == expected[step]
        batch["ids"][:] = -5
        if step == 4:
            second = loader()
            second.load_state_dict(first.state_dict())
    assert [batch["ids"].tolist() for batch in second] == expected[5:]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_a_file_of_nothing_but_labels_may_have_groups_with_no_values(tmp_path, kind):
    words = ["b", "a", None] * 100 + [None] * 300 + ["a"] * 250
    pq.write_table(pa.table({"a.b": pa.array(words, kind)}), tmp_path / "a.parquet", row_group_size=300)
    pq.write_table(pa.table({"a.b": pa.nulls(5)}), tmp_path / "b.parquet")
    rows = fl.stream(tmp_path / "*.parquet").encode_labels("a.b", ["a", "b"], unknown="<unk>")
    found = np.concatenate([batch["a.b"] for batch in fl.DataLoader(rows, 64)])
    assert found.tolist() == [[None, "a", "b"].index(word) for word in words + [None] * 5]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_file_is_decoded_ahead_only_beside_workers_and_until_the_loader_closes(tmp_path, ahead, workers):
    pq.write_table(pa.concat_tables([table()] * 300), tmp_path / "a.parquet", row_group_size=ROWS * 10)
    before = set(threading.enumerate())
    with fl.DataLoader(encoded(fl.stream(tmp_path / "a.parquet")), 8, num_workers=workers) as loader:
        next(steps := iter(loader))
        readers = [thread for thread in set(threading.enumerate()) - before if thread.name == "feedline-reader"]
        next(steps)
    assert len(readers) == (1 + ahead if workers else 0)
    assert not any(thread.is_alive() for thread in readers)


def test_the_rows_before_a_damaged_row_group_come_first(tmp_path):
    path, found = tmp_path / "a.parquet", []
    pq.write_table(pa.concat_tables([table()] * 50), path, row_group_size=10 * ROWS)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(3).column(2).data_page_offset)
        file.write(b"\xff" * 20)
    with pytest.raises(fl.DataError, match=r"a\.parquet.*cannot be read as Parquet"):
        found.extend(batch["row"].tolist() for batch in fl.DataLoader(encoded(fl.stream(path)), ROWS))
    assert found == [list(range(ROWS))] * 30
