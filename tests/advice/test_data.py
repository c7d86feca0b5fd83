"""Each error of sources, transforms and columns that gives a way out, and the rows that come from taking it."""

import pickle
import shutil
from fractions import Fraction
from itertools import count

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from tests.advice.advised import advised

ROWS = fl.as_dataset({"ids": [[1], [2, 3], [4, 5, 6]], "y": [0, 1, 0]})
IDS = ROWS.keep("ids")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # so a warning's advice must also end the warning


def streamed(rows):
    return fl.Stream.from_generator(lambda seed: rows)


def served(source, name, batch_size=2, **options):
    return [batch[name].tolist() for batch in fl.DataLoader(source, batch_size, **options)]


def x_of(values):
    return fl.as_dataset({"x": values})


def changing_x(function):
    return lambda row: {**row, "x": function(row["x"])}


@pytest.fixture
def lines(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"x": 0}\n{"x": 1}\n{"x": 2}\n')
    return path


# Habits from other libraries


@pytest.mark.parametrize("source", [ROWS, streamed(ROWS)], ids=["Dataset", "Stream"])
@pytest.mark.parametrize(
    ("habit", "advice", "follow", "expected"),
    [
        ("batch", "fl.DataLoader(source, batch_size)", lambda rows: served(rows, "y"), [[0, 1], [0]]),
        ("shuffle", "shuffle=True", lambda rows: sorted(*served(rows, "ids", 3, shuffle=True))[2], [4, 5, 6]),
        ("padded_batch", "pad=0", lambda rows: served(rows, "ids", pad=0)[0], [[1, 0], [2, 3]]),
        ("shard", 'shard="auto"', lambda rows: served(rows, "y", shard="auto"), [[0, 1], [0]]),
        ("with_format", 'output="torch"', lambda rows: served(rows, "y", output="torch"), [[0, 1], [0]]),
        ("remove_columns", "keep(*names)", lambda rows: rows.keep("y").columns, ["y"]),
        ("rename_column", "rename({old: new})", lambda rows: rows.rename({"y": "z"}).columns, ["ids", "z"]),
        ("column_names", "Use columns", lambda rows: rows.columns, ["ids", "y"]),
    ],
)
def test_a_method_of_another_library(source, habit, advice, follow, expected):
    with advised(AttributeError, advice):
        getattr(source, habit)
    assert follow(source) == expected


@pytest.mark.parametrize(
    ("habit", "advice", "follow", "expected"),
    [
        ("head", "ds[:100]", lambda: ROWS[:100].column("y").tolist(), [0, 1, 0]),
        ("repeat", "DataLoader(steps=...)", lambda: served(ROWS, "y", steps=3), [[0, 1], [0, 0], [1, 0]]),
        ("train_test_split", "split([0.9, 0.1])", lambda: list(map(len, x_of(range(10)).split([0.9, 0.1]))), [9, 1]),
    ],
)
def test_a_method_that_a_dataset_lacks(habit, advice, follow, expected):
    with advised(AttributeError, advice):
        getattr(ROWS, habit)
    assert follow() == expected


def test_a_method_that_a_stream_lacks(lines):
    with advised(AttributeError, "limit(n)"):
        fl.stream(lines).take(2)
    assert list(fl.stream(lines).limit(2)) == [{"x": 0}, {"x": 1}]
    with advised(AttributeError, "fl.read"):
        fl.stream(lines).select([2])
    assert list(fl.read(lines).select([2])) == [{"x": 2}]


def test_indexing_by_a_name_or_a_list():
    with advised(TypeError, 'ds.column("y")'):
        ROWS["y"]
    assert ROWS.column("y").tolist() == [0, 1, 0]
    with advised(TypeError, "ds.take(indices)", "ds.select(indices)"):
        ROWS[[1, 0]]
    assert ROWS.take([1, 0])["y"].tolist() == [row["y"] for row in ROWS.select([1, 0])] == [1, 0]


def test_taking_a_count():
    with advised(TypeError, "ds[:2]"):
        ROWS.take(2)
    assert [row["y"] for row in ROWS[:2]] == [0, 1]


def test_keeping_a_list():
    names = ["y", "ids"]
    with advised(TypeError, "keep(*names)"):
        ROWS.keep(names)
    assert ROWS.keep(*names).columns == names


def test_a_ragged_column_used_as_an_array():
    ids = ROWS.column("ids")
    for use in np.asarray, lambda ragged: ragged.shape:
        with advised((ValueError, AttributeError), "DataLoader(pad=...)", "fl.pad"):
            use(ids)
    assert [fl.pad(ids)[0].tolist()] == served(ROWS, "ids", 3, pad=0) == [[[1, 0, 0], [2, 3, 0], [4, 5, 6]]]


# Making sources


def test_a_subclass_of_dataset():
    methods = {"__len__": lambda self: 2, "__getitem__": lambda self, index: {"x": index}}
    with advised(TypeError, "needs none", "fl.DataLoader or fl.as_dataset"):
        type("Mine", (fl.Dataset,), methods)
    mine = type("Mine", (), methods)()
    assert served(mine, "x") == served(fl.as_dataset(mine), "x") == [[0, 1]]


def test_a_path_given_for_data(lines, monkeypatch):
    monkeypatch.chdir(lines.parent)
    with advised(TypeError, 'fl.read("rows.jsonl")'):
        fl.as_dataset("rows.jsonl")
    assert fl.read("rows.jsonl").column("x").tolist() == [0, 1, 2]


def test_a_generator_given_for_data():
    def rows(seed=0):
        yield from ({"x": x} for x in range(3))

    with advised(TypeError, "fl.Stream.from_generator"):
        fl.as_dataset(rows())
    assert served(fl.Stream.from_generator(rows), "x") == [[0, 1], [2]]


def test_a_stream_given_for_data(lines):
    with advised(TypeError, "fl.read", "fl.as_dataset(list(stream))"):
        fl.as_dataset(fl.stream(lines))
    assert list(fl.read(lines)) == list(fl.as_dataset(list(fl.stream(lines)))) == [{"x": 0}, {"x": 1}, {"x": 2}]


def test_seeds_that_are_a_count():
    with advised(TypeError, "range(4)"):
        fl.Stream.from_generator(lambda seed: [seed], 4)
    assert list(fl.Stream.from_generator(lambda seed: [seed], range(4))) == [0, 1, 2, 3]


def test_masked_integers():
    values = [np.ma.array([1, 2], mask=[False, True])]
    with advised(fl.DataError, "its filled method"):
        x_of(values)
    assert x_of([value.filled(-1) for value in values]).column("x").tolist() == [[1, -1]]


# Joining


def test_sources_that_are_not_in_a_list():
    train, extra = x_of(range(7)), x_of([-1] * 3)
    with advised(TypeError, "fl.concat([train, extra])"):
        fl.concat(train)
    assert fl.concat([train, extra]).column("x").tolist() == [*range(7), -1, -1, -1]
    with advised(TypeError, "fl.mix([train, extra], [0.7, 0.3])"):
        fl.mix(train, extra)
    assert sorted(fl.mix([train, extra], [0.7, 0.3]).column("x")) == [-1, -1, -1, *range(7)]


def test_sources_with_other_columns(lines):
    for first, kind in (fl.read(lines), ValueError), (fl.stream(lines), fl.DataError):
        with advised(kind, "keep and rename"):
            served(fl.concat([first, ROWS]), "x", 6)
        assert served(fl.concat([first, ROWS.keep("y").rename({"y": "x"})]), "x", 6) == [[0, 1, 2, 0, 1, 0]]


def test_sources_with_other_types():
    numbers, text = x_of([1]), x_of(["2"])
    with advised(ValueError, "Cast them to one type"):
        fl.concat([numbers, text])
    assert fl.concat([numbers, text.cast({"x": "int64"})]).column("x").tolist() == [1, 2]


def test_sources_with_other_shapes():
    numbers, lists = x_of([1]), x_of([[2]])
    with advised(ValueError, "one shape in a map"):
        fl.concat([numbers, lists])
    assert fl.concat([numbers.map(changing_x(lambda x: [x])), lists]).column("x").tolist() == [[1], [2]]


def test_sources_whose_numbers_have_no_type_in_common():
    large, fractions = x_of([2**60 + 1, None]), x_of([0.5])
    with advised(fl.DataError, "Cast each to the same one"):
        list(fl.concat([large, fractions]))
    joined = fl.concat([large.cast({"x": "float64"}), fractions])
    np.testing.assert_array_equal(joined.column("x"), [2.0**60, np.nan, 0.5])


def test_sources_with_other_classes():
    parts = [x_of(["dog"]), x_of(["cat"])]
    with advised(ValueError, "encode_labels after joining", "the same classes"):
        fl.concat([part.encode_labels("x") for part in parts])
    after, alike = fl.concat(parts).encode_labels("x"), fl.concat([p.encode_labels("x", ["cat", "dog"]) for p in parts])
    assert after.column("x").tolist() == alike.column("x").tolist() == [1, 0]


@pytest.mark.parametrize(("empty", "kind"), [(x_of([1])[:0], ValueError), (streamed([]), fl.DataError)])
def test_an_empty_source_in_a_mix(empty, kind):
    with advised(kind, "a weight of 0"):
        list(fl.mix([x_of([7]), empty], [1, 1], length=2))
    assert list(fl.mix([x_of([7]), empty], [1, 0], length=2)) == [{"x": 7}] * 2


def test_a_seed_that_shuffles_nothing():
    rows = x_of(range(9))
    with pytest.warns(UserWarning, match="Give length too, or no seed"):
        fl.mix([rows], [1], seed=1)
    with pytest.warns(UserWarning, match="Leave one of them out"):
        rows.split([1, 0], seed=1, shuffle=False)
    for plain in fl.mix([rows], [1]), rows.split([1, 0], shuffle=False)[0]:
        assert plain.column("x").tolist() == list(range(9))
    for shuffled in fl.mix([rows], [1], length=9, seed=1), rows.split([1, 0], seed=1)[0]:
        assert shuffled.column("x").tolist() != sorted(shuffled.column("x")) == list(range(9))


def test_splitting_a_mix_that_repeats_rows():
    sources = [x_of(range(4)), x_of(range(10, 30))]
    with pytest.warns(UserWarning, match="Split each source, and mix the training parts"):
        fl.mix(sources, [1, 1], length=40).split([3, 1])
    train, valid = zip(*(source.split([3, 1]) for source in sources), strict=True)
    (trained,) = served(fl.mix(train, [1, 1], length=40), "x", 120, steps=1)
    assert sorted([*set(trained), *fl.concat(valid).column("x")]) == [*range(4), *range(10, 30)]


# Reading a dataset once

ONCE = {
    "cache": lambda rows: rows.cache(),
    "filter": lambda rows: rows.filter(lambda row: True),
    "pack": lambda rows: rows.pack("ids", 1, split=False).keep("ids"),
    "encode_labels": lambda rows: rows.encode_labels("ids"),
    "stratify": lambda rows: rows.map(lambda row: {**row, "y": 0}).split([1, 0], stratify="y")[0],
}


@pytest.mark.parametrize("name", ONCE)
def test_something_random_before_a_call_that_reads_once(name):
    call, rows = ONCE[name], fl.as_dataset({"ids": [[0], [1]]})
    for randomise in lambda ds: ds.random_map(lambda row, rng: row), lambda ds: fl.mix([ds], [1], length=2):
        with advised(ValueError, f"Put that after {name.replace('stratify', 'split')}"):
            call(randomise(rows))
        assert sorted(randomise(call(rows)).column("ids").tolist()) == [[0], [1]]


def test_a_key_without_a_folder(tmp_path):
    with advised(ValueError, "give the folder too", "leave the key out"):
        ROWS.cache(key="v1")
    assert served(ROWS.cache(tmp_path, key="v1"), "y") == served(ROWS.cache(), "y") == [[0, 1], [0]]


def test_a_saved_cache_of_a_function(tmp_path):
    doubled, tripled = (x_of([1]).map(changing_x(factor.__mul__)) for factor in (2, 3))
    with advised(ValueError, 'cache(folder, key="v1")', "change the key"):
        doubled.cache(tmp_path)
    assert [doubled.cache(tmp_path, key="v1")[0], tripled.cache(tmp_path, key="v2")[0]] == [{"x": 2}, {"x": 3}]


def test_objects_in_a_saved_cache(tmp_path):
    rows = x_of([Fraction(1, 3)])
    with advised(fl.DataError, "numbers, text, bytes or JSON", "cache in memory"):
        rows.cache(tmp_path)
    assert rows.map(changing_x(str)).cache(tmp_path, key="v1")[0] == {"x": "1/3"}
    assert rows.cache()[0] == {"x": Fraction(1, 3)}


def test_objects_in_a_written_file(tmp_path):
    rows, path = x_of([Fraction(1, 3)]), tmp_path / "rows.parquet"
    with advised(fl.DataError, "numbers, text, bytes or JSON"):
        fl.write(rows, path)
    fl.write(rows.map(changing_x(str)), path)
    assert list(fl.read(path)) == [{"x": "1/3"}]


def test_a_cache_that_was_deleted(tmp_path):
    saved = pickle.dumps(ROWS.cache(tmp_path / "cache"))
    shutil.rmtree(tmp_path / "cache")
    with advised(fl.DataError, "Build the dataset again"):
        pickle.loads(saved)
    assert served(ROWS.cache(tmp_path / "cache"), "y") == [[0, 1], [0]]


# Users' functions


def test_a_map_that_returns_none():
    rows = x_of([0, 1])
    with advised(TypeError, "return the new row", "use filter"):
        list(rows.map(lambda row: row if row["x"] else None))
    assert list(rows.filter(lambda row: row["x"]).map(lambda row: row)) == [{"x": 1}]


def test_map_batches_that_returns_rows():
    rows = x_of([0, 1])
    with advised(fl.DataError, "return a dict of columns"):
        rows.map_batches(lambda batch: [{"x": x + 1} for x in batch["x"]]).column("x")
    assert rows.map_batches(lambda batch: {"x": [x + 1 for x in batch["x"]]}).column("x").tolist() == [1, 2]


def test_map_batches_that_drops_rows():
    rows = x_of([0, 1])
    with advised(fl.DataError, "use filter"):
        rows.map_batches(lambda batch: {"x": batch["x"][batch["x"] > 0]}).column("x")
    assert rows.filter(lambda row: row["x"] > 0).map_batches(dict).column("x").tolist() == [1]


def first_as_it_is(rows):
    return next(iter(fl.DataLoader(rows, len(rows), collate_fn=list)))


def test_rows_with_other_keys():
    rows = [{"x": 1, "note": "a"}, {"x": 2}]
    with advised(fl.DataError, "None for a missing value", "collate_fn"):
        served(rows, "x")
    assert fl.as_dataset([{"note": None, **row} for row in rows]).take([0, 1])["note"] == ["a", None]
    assert first_as_it_is(rows) == rows


@pytest.mark.parametrize(
    ("shapes", "advice", "change", "offsets"),
    [
        ([(2, 3), (2, 4)], "Transpose them", np.transpose, [0, 3, 7]),
        ([(2, 3), (4,)], "one shape", np.ravel, [0, 6, 10]),
    ],
)
def test_rows_of_other_shapes(shapes, advice, change, offsets):
    rows = fl.as_dataset([{"x": np.ones(shape)} for shape in shapes])
    with advised(fl.DataError, advice, "in a map", "collate_fn"):
        rows.take([0, 1])
    assert rows.map(changing_x(change)).take([0, 1])["x"].offsets.tolist() == offsets
    assert [row["x"].shape for row in first_as_it_is(rows)] == shapes


def test_a_tensor_that_numpy_cannot_hold():
    import torch

    rows = fl.as_dataset([{"x": torch.ones(1, dtype=torch.bfloat16)}])
    with advised(fl.DataError, "Convert it in a map", "collate_fn"):
        rows.take([0])
    assert rows.map(changing_x(torch.Tensor.float)).take([0])["x"].tolist() == [[1.0]]
    assert first_as_it_is(rows)[0]["x"].dtype == torch.bfloat16


# Values


def test_a_missing_integer():
    rows = x_of([1, None])
    with advised(fl.DataError, "fill_missing", "a cast to a float type"):
        rows.take([0, 1])
    assert rows.fill_missing({"x": -1}).take([0, 1])["x"].tolist() == [1, -1]
    np.testing.assert_array_equal(rows.cast({"x": "float32"}).take([0, 1])["x"], [1, np.nan])


@pytest.mark.parametrize("values", [[[1], None], [None, None], [[], None]])
def test_a_missing_sequence(values):
    rows = x_of(values)
    with advised(fl.DataError, "fill_missing, such as []"):
        served(rows, "x", pad={"x": fl.Pad(0, length=1)})
    assert served(rows.fill_missing({"x": []}), "x", pad={"x": fl.Pad(0, length=1)}) == [[values[0] or [0], [0]]]


def mapping(function):
    return lambda rows: rows.map(changing_x(function))


@pytest.mark.parametrize(
    ("value", "dtype", "advice", "before", "expected"),
    [
        (float("nan"), "int8", "fill_missing first", lambda rows: rows.fill_missing({"x": 3}), 3),
        (
            "nan",
            "int8",
            "Cast it to a float type first, and give missing values a number with fill_missing",
            lambda rows: rows.cast({"x": "float64"}).fill_missing({"x": 3}),
            3,
        ),
        (1.25, "int8", "Round it in a map", mapping(round), 1),
        ("1.25", "int8", "Round it in a map", mapping(lambda x: round(float(x))), 1),
        (2 + 1j, "float32", "Take their parts in a map", mapping(np.real), 2),
        ("4O", "int8", "convert it in a map", mapping(lambda x: x.replace("O", "0")), 40),
        (np.timedelta64(2, "D"), "int8", "Convert the values in a map", mapping(lambda x: int(x.astype(int))), 2),
        ([1, 2], str, "Convert the values in a map", mapping(lambda x: ",".join(map(str, x))), "1,2"),
        (["a", "b"], str, "Convert the values in a map", mapping(",".join), "a,b"),
        (b"\xe9", str, "Decode it in a map", mapping(lambda x: x.decode("latin-1")), "é"),
    ],
)
def test_a_value_that_must_change_before_a_cast(value, dtype, advice, before, expected):
    with advised((ValueError, fl.DataError), advice):
        list(x_of([value]).cast({"x": dtype}))
    assert list(before(x_of([value])).cast({"x": dtype})) == [{"x": expected}]


@pytest.mark.parametrize(
    ("value", "advice", "dtype"),
    [
        (300, "a wider type", "int16"),
        (1.25, "keep a float type", "float32"),
        (float("inf"), "a float type", "float32"),
        ("1.25", "a float type", "float32"),
        ("1e30", "a float type", "float64"),
    ],
)
def test_a_value_that_needs_another_type(value, advice, dtype):
    with advised(fl.DataError, advice):
        list(x_of([value]).cast({"x": "int8"}))
    assert list(x_of([value]).cast({"x": dtype})) == [{"x": float(value)}]


def test_integers_that_no_one_type_holds():
    rows = x_of(["-1", str(2**63)])
    with advised(fl.DataError, "Keep the column as text"):
        rows.cast({"x": "int64"}).column("x")
    assert rows.column("x") == ["-1", "9223372036854775808"]


def test_a_fill_value_that_does_not_fit():
    rows = x_of(pa.array([1, None], pa.uint8()))
    with advised((ValueError, fl.DataError), "Choose another", "cast the column"):
        rows.fill_missing({"x": -1}).column("x")
    assert rows.fill_missing({"x": 255}).column("x").tolist() == [1, 255]
    assert rows.cast({"x": "int16"}).fill_missing({"x": -1}).column("x").tolist() == [1, -1]


def test_a_number_to_fill_text():
    with advised((ValueError, fl.DataError), "Give a str"):
        x_of(["a", None]).fill_missing({"x": 0}).column("x")
    assert x_of(["a", None]).fill_missing({"x": "0"}).column("x") == ["a", "0"]


def test_a_new_column_whose_name_is_taken():
    with advised(ValueError, "Choose another name"):
        ROWS.with_index("y")
    assert ROWS.with_index("row").column("row").tolist() == [0, 1, 2]


# Labels


def test_labels_of_a_stream():
    rows = streamed([{"x": "dog"}, {"x": "cat"}])
    with advised(ValueError, "encode_labels(name, classes=[...])"):
        rows.encode_labels("x")
    assert served(rows.encode_labels("x", classes=["cat", "dog"]), "x") == [[1, 0]]


def test_a_missing_label():
    rows = x_of(["cat", None])
    with advised(fl.DataError, "fill_missing", "filter"):
        list(rows.encode_labels("x"))
    assert served(rows.fill_missing({"x": "none"}).encode_labels("x"), "x") == [[0, 1]]
    assert served(rows.filter(lambda row: row["x"]).encode_labels("x"), "x") == [[0]]


def test_a_missing_list_of_labels():
    rows = x_of([["dog", "cat"], None])
    with advised(fl.DataError, "fill_missing, such as []"):
        rows.encode_labels("x").column("x")
    assert served(rows.fill_missing({"x": []}).encode_labels("x"), "x") == [[[1, 0], []]]


def test_an_unknown_label():
    rows = x_of(["cat", "dog"])
    with advised(fl.DataError, "Add it to classes", "filter"):
        list(rows.encode_labels("x", ["cat"]))
    assert served(rows.encode_labels("x", ["cat", "dog"]), "x") == [[0, 1]]
    assert served(rows.filter(lambda row: row["x"] == "cat").encode_labels("x", ["cat"]), "x") == [[0]]


def test_labels_of_several_types():
    rows = x_of(["cat", 7])
    with advised(fl.DataError, "cast or a map"):
        rows.encode_labels("x")
    for text in rows.cast({"x": str}), rows.map(changing_x(str)):
        assert served(text.encode_labels("x"), "x") == [[1, 0]]


# Packing


def packed(rows, length=3, **options):
    return served(rows.pack("ids", length, **{"split": False, **options}), "ids", 9)[0]


def test_overlap_of_whole_documents():
    with advised(ValueError, "split=True"):
        packed(IDS, overlap=1)
    assert packed(IDS, overlap=1, split=True) == [[1, 2, 3], [3, 4, 5], [5, 6]]


def test_packing_a_column_that_pack_makes():
    rows = fl.as_dataset({"ids": [[7, 8]], "segment_ids": [[0, 1]]})
    with advised(ValueError, "Rename yours", "keep"):
        rows.pack(["ids", "segment_ids"], 3, split=False)
    assert rows.rename({"segment_ids": "own"}).pack(["ids", "own"], 3, split=False)[0]["own"].tolist() == [0, 1]
    assert packed(rows.keep("ids")) == [[7, 8]]


@pytest.mark.parametrize("source", [ROWS, streamed(ROWS)], ids=["Dataset", "Stream"])
def test_a_column_that_is_not_packed(source):
    with advised((ValueError, fl.DataError), "List those that have a value for each token", 'keep("ids")'):
        packed(source)
    with advised(fl.DataError, "repeat one for each token, in a map", "drop the column with keep"):
        list(source.pack(["ids", "y"], 6, split=True))
    assert packed(source.keep("ids"), 6, split=True) == [[1, 2, 3, 4, 5, 6]]
    repeated = source.map(lambda row: {**row, "y": [row["y"]] * len(row["ids"])})
    assert served(repeated.pack(["ids", "y"], 6, split=True), "y") == [[[0, 1, 1, 0, 0, 0]]]


@pytest.mark.parametrize("source", [IDS, streamed(IDS)], ids=["Dataset", "Stream"])
def test_a_document_that_is_too_long(source):
    with advised(fl.DataError, "Raise the length", "split=True", 'too_long="truncate", "skip" or "split"'):
        packed(source, 2)
    assert sorted(map(sorted, packed(source, 3))) == [[1, 2, 3], [4, 5, 6]]
    assert packed(source, 2, split=True) == [[1, 2], [3, 4], [5, 6]]
    for too_long, tokens in ("truncate", 5), ("skip", 3), ("split", 6):
        with pytest.warns(UserWarning, match="1 of 3 documents"):
            assert sorted(n for ids in packed(source, 2, too_long=too_long) for n in ids) == [*range(1, tokens + 1)]


@pytest.mark.parametrize("split", [False, True])
def test_documents_that_change_after_they_were_measured(split):
    def growing():
        lengths = count(1)
        return lambda row: {"ids": [7] * next(lengths)}

    with advised(fl.DataError, "cache() before pack", "after it"):
        packed(IDS.map(growing()), 6, split=split)
    assert packed(IDS.map(growing()).cache(), 6, split=split) == [[7] * 6]
    assert served(IDS.pack("ids", 6, split=split).map(growing()), "ids") == [[[7]]]
