"""`drop`, `to_arrow`, and that reading only the used columns of a Stream changes nothing else."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats.columnar import batches
from feedline.formats.columnar.format import BatchOpener

COUNT = 300
TABLE = pa.table(
    {
        "n": range(COUNT),
        "ids": [[n] * (1 + n % 5) for n in range(COUNT)],
        "pair": [[n, n + 0.5] for n in range(COUNT)],
        "text": [str(n) if n % 50 else "x" for n in range(COUNT)],
        "meta": [{"a": n, "b": "b"} for n in range(COUNT)],
    }
)


@pytest.fixture(params=["parquet", "arrow"])
def rows(request, tmp_path):
    for file in range(3):
        path = tmp_path / f"{file}.{request.param}"
        with (pq.ParquetWriter if request.param == "parquet" else pa.ipc.new_file)(path, TABLE.schema) as writer:
            writer.write_table(TABLE.slice(100 * file, 100), 30)
    return fl.stream(tmp_path)


def in_memory():
    return fl.Stream.from_generator(lambda seed: fl.as_dataset(TABLE))


# Each with the columns that the files must give.
CHAINS = {
    "keep": (lambda rows: rows.keep("ids", "n"), "n ids"),
    "drop": (lambda rows: rows.drop("text").drop("meta"), "n ids pair"),
    "both": (lambda rows: rows.keep("n", "ids", "text").drop("text"), "n ids"),
    "no column": (lambda rows: rows.with_index("i").keep("i"), "n"),
    "swap": (lambda rows: rows.rename({"n": "text", "text": "n"}).keep("text"), "n text"),
    "bad cast": (lambda rows: rows.cast({"text": "int64"}).keep("n"), "n text"),
    "stack": (lambda rows: rows.stack("x", ["n", "pair"]).keep("x"), "n pair"),
    "limit and repeat": (lambda rows: rows.limit(70).repeat(2).keep("n"), "n"),
    "pack": (lambda rows: rows.keep("ids").pack("ids", 9, split=True).drop("position_ids"), "ids"),
    "concat": (lambda rows: fl.concat([rows, in_memory()]).keep("n"), "n"),
    "mix": (lambda rows: fl.mix([rows, fl.as_dataset(TABLE)], [1, 1]).drop("pair", "meta", "ids"), "n text"),
    "map": (lambda rows: rows.map(lambda row: {"n": len(row["text"]), "m": 0}).keep("n"), "n ids pair text meta"),
    "filter": (lambda rows: rows.filter(lambda row: row["text"] != "x").keep("n"), "n ids pair text meta"),
    "flat_map": (lambda rows: rows.flat_map(lambda row: [row] * len(row["ids"])).keep("n"), "n ids pair text meta"),
    "filter after": (lambda rows: rows.keep("n").filter(lambda row: row["n"] % 3), "n"),
}


@pytest.mark.filterwarnings("ignore:.*skip")
@pytest.mark.parametrize("chain", CHAINS)
def test_only_the_used_columns_are_read_and_batches_and_states_stay(rows, monkeypatch, chain):
    def run(**options):
        loader = fl.DataLoader(make(rows), 16, on_error="skip", shuffle_buffer=40, **options)
        return [(repr(batch), loader.state_dict()) for batch in loader]

    (make, needed), read, conformed = CHAINS[chain], set(), batches.conformed
    choices = [{}, {"shuffle": True}, *([{"shuffle": True, "bucket_by": "ids"}] if chain in ("keep", "drop") else [])]
    with monkeypatch.context() as patch:
        patch.setattr(BatchOpener, "narrowed", lambda self, wanted, ahead=False: self)
        whole = [run(**options) for options in choices]
    monkeypatch.setattr(
        batches, "conformed", lambda batch, like, kept: read.update(like.names) or conformed(batch, like, kept)
    )
    assert [run(**options) for options in choices] == whole
    assert read == set(needed.split())


@pytest.mark.parametrize("chain", sorted(CHAINS.keys() - {"no column", "limit and repeat", "concat", "bad cast"}))
def test_ranks_that_read_only_their_share_get_the_same_batches(rows, monkeypatch, chain):
    def run():
        return list(map(repr, fl.DataLoader(CHAINS[chain][0](rows), 16, shuffle=True, steps=9, shard_by="files")))

    narrowed = run()
    monkeypatch.setattr(batches, "_narrowed", lambda schema, wanted: schema)
    assert run() == narrowed


@pytest.mark.parametrize(
    ("chain", "problem"),
    [
        (lambda rows: rows.keep("txet"), r"no column \"txet\". The columns are \['n', 'ids', 'pair', 'text', 'meta'\]"),
        (lambda rows: rows.drop("txet"), 'no column "txet"'),
        (lambda rows: rows.drop("text").keep("text"), 'no column "text"'),
        (lambda rows: rows.drop(*TABLE.column_names), "would leave no column"),
        (
            lambda rows: rows.pack("ids", 9, split=True),
            r"pack was not given the columns \['n', 'pair', 'text', 'meta'\]",
        ),
    ],
)
def test_names_are_checked_against_all_the_columns(rows, chain, problem):
    with pytest.raises(fl.DataError, match=problem):
        list(chain(rows))
    with pytest.raises(ValueError, match=problem):
        chain(fl.as_dataset(TABLE))


def test_drop_takes_what_a_function_made_even_if_it_cannot_be_collated():
    rows = fl.as_dataset(range(4)).map(lambda n: {"odd": np.zeros((1,) * (n + 1)), "n": n}).drop("odd")
    assert rows.columns == ["n"]
    assert [batch["n"].tolist() for batch in fl.DataLoader(rows, 4)] == [[0, 1, 2, 3]]
    with pytest.raises(TypeError, match=r"drop\(\*names\)"):
        rows.drop(["n"])


def test_drop_carries_the_classes_of_the_other_columns():
    rows = fl.as_dataset({"a": ["x"], "b": ["y"]}).encode_labels("a").encode_labels("b")
    assert rows.drop("a").classes == rows.map(dict).drop("a").classes == {"b": ["y"]}


def test_to_arrow_gives_the_rows_and_the_types_that_write_saves(tmp_path):
    rows = fl.as_dataset(TABLE).select(np.arange(3000) % COUNT).cast({"n": "int16"})
    fl.write(rows, tmp_path / "a.arrow")
    assert rows.to_arrow().equals(pa.ipc.open_file(tmp_path / "a.arrow").read_all())
    assert rows[:COUNT].to_arrow().to_pylist() == TABLE.to_pylist()
    assert rows[:0].to_arrow().schema == rows.to_arrow().schema


def test_to_arrow_names_a_column_that_arrow_cannot_hold():
    with pytest.raises(fl.DataError, match=r'column "x": .* cannot be held in Arrow'):
        fl.as_dataset(range(2)).map(lambda n: {"x": object(), "n": n}).to_arrow()
