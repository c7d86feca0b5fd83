"""Each transform, on a Dataset and on a Stream."""

from decimal import Decimal

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain


@pytest.fixture(params=["dataset", "stream"])
def source(request):
    if request.param == "dataset":
        return fl.as_dataset
    return lambda columns: fl.Stream.from_generator(lambda _: fl.as_dataset(columns))


def whole(rows):
    (batch,) = fl.DataLoader(rows, 100)
    return batch


def test_keep_rename_and_with_index(source):
    rows = source({"a": [1, 2], "b": ["x", "y"], "c": [0, 0]}).keep("b", "a").rename({"a": "b", "b": "a"})
    assert rows.with_index("i").columns == ["a", "b", "i"]
    assert list(rows.with_index("i")) == [{"a": "x", "b": 1, "i": 0}, {"a": "y", "b": 2, "i": 1}]


def test_keep_spares_a_column_that_could_not_be_collated():
    rows = fl.as_dataset(range(2)).map(lambda n: {"n": n, "image": np.ones((2, n + 1))})
    assert whole(rows.keep("n"))["n"].tolist() == [0, 1]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.rename({"a": "b"}),
        lambda rows: rows.with_index("a"),
        lambda rows: rows.stack("b", ["a"]),
    ],
)
def test_no_column_is_lost_to_another_of_its_name(change):
    rows = fl.as_dataset({"a": [1], "b": [2]})
    with pytest.raises(ValueError, match="exists already"):
        change(rows)
    with pytest.raises(fl.DataError, match="exists already"):
        whole(change(rows.map(dict)))


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, 127], "int8", np.array([1, 127], np.int8)),
        ([1.0, -2.0], int, np.array([1, -2])),
        ([0.1, 1e-60], "float32", np.array([0.1, 0], np.float32)),
        ([1, None], float, np.array([1, np.nan])),
        ([True, None], float, np.array([1, np.nan])),
        ([0, 1], bool, np.array([False, True])),
        (["007", " 2", "9007199254740993"], "int64", np.array([7, 2, 2**53 + 1])),
        (["1.5", "", None], "float32", np.array([1.5, np.nan, np.nan], np.float32)),
        (["True", "false"], bool, np.array([True, False])),
        ([[1], [2, 3]], "uint8", fl.Ragged(np.array([1, 2, 3], np.uint8), [0, 1, 3])),
        ([[1], [None, 3]], "float64", fl.Ragged([1, np.nan, 3], [0, 1, 3])),
        ([7, None], str, ["7", None]),
        ([b"caf\xc3\xa9"], "str", ["café"]),
    ],
)
def test_cast(source, values, dtype, expected):
    assert plain(whole(source({"x": values}).cast({"x": dtype}))["x"]) == plain(expected)


@pytest.mark.parametrize(
    ("values", "dtype", "words"),
    [
        ([1, 128], "int8", "128 does not fit int8"),
        ([1, -1], "uint64", "-1 does not fit"),
        ([1.0, 2.0**63], "int64", "does not fit int64"),
        ([1.0, 1.5], "int64", "Round it"),
        ([1.0, None], "int64", "fill_missing"),
        ([1.0, 1e39], "float32", "does not fit float32"),
        ([1, 2], bool, "2 does not fit bool"),
        ([None, 300], "int8", "300 does not fit"),
        ([[1, 2], [3, 300, 4]], "int8", "300 does not fit"),
        ([[None, 2], [300]], "int8", "300 does not fit"),
        (["1", "4O"], "int64", 'expected a number, found "4O"'),
        (["1", "9" * 30], "int64", "does not fit int64"),
    ],
)
def test_cast_refuses_what_does_not_fit(source, values, dtype, words):
    with pytest.raises(fl.DataError, match=words) as caught:
        whole(source({"x": values}).cast({"x": dtype}))
    assert (caught.value.record, caught.value.column) == (1, "x")


@pytest.mark.parametrize(
    ("values", "filler", "expected"),
    [
        ([1, None], -1, np.array([1, -1])),
        ([0.5, None], 0, np.array([0.5, 0])),
        ([True, None], False, np.array([True, False])),
        (["", None], "?", ["", "?"]),
        ([None, None], 3, np.array([3, 3])),
        ([[1], None, [2, 3]], [], fl.Ragged([1, 2, 3], [0, 1, 1, 3])),
        ([[1], [None, 3]], 0, fl.Ragged([1, 0, 3], [0, 1, 3])),
        ([[0.5], [np.nan, 3]], 0, fl.Ragged([0.5, 0, 3], [0, 1, 3])),
    ],
)
def test_fill_missing(source, values, filler, expected):
    assert plain(whole(source({"x": values}).fill_missing({"x": filler}))["x"]) == plain(expected)


@pytest.mark.parametrize("filler", [0.5, "none", 2**70])
def test_a_fill_value_that_the_column_cannot_hold_fails_when_it_is_given(filler):
    with pytest.raises(ValueError, match="does not fit the column's type, int64"):
        fl.as_dataset({"x": [1, None]}).fill_missing({"x": filler})


def test_a_missing_integer_is_none_in_a_row_and_an_error_only_in_its_own_batch():
    rows = fl.as_dataset({"x": [1, 2, None]})
    assert (rows[2], rows.take([1, 0])["x"].tolist()) == ({"x": None}, [2, 1])
    with pytest.raises(fl.DataError, match=r'row 2, column "x".*fill_missing.*cast'):
        rows.column("x")


def test_stack_joins_numbers_and_vectors_in_the_order_given(source):
    rows = source({"y": [0, 1], "a": [1, None], "b": [True, False], "v": [[3, 4], [5, 6]], "c": [0.5, 2]})
    expected = np.array([[3, 4, 1, 1], [5, 6, np.nan, 0]], np.float32)
    assert plain(whole(rows.stack("x", ["v", "a", "b"]).keep("x"))) == plain({"x": expected})
    assert plain(whole(rows.stack("x", ["c", "b", "y"]).keep("x"))["x"]) == plain(
        np.array([[0.5, 1, 0], [2, 0, 1]], np.float32)
    )
    assert rows.stack("x", ["c", "b"]).columns == ["y", "a", "v", "x"]
    with pytest.raises(fl.DataError, match=r'row 1, column "big".*does not fit float16'):
        whole(source({"big": [1, 10**6]}).stack("x", ["big"], "float16"))


def test_encode_labels_sorts_or_follows_the_classes_and_carries_them_along(source):
    rows = fl.as_dataset({"y": ["b", "a", "b"], "tags": [["n"], [], ["v", "n"]], "stars": [5, 1, 3]})
    encoded = rows.encode_labels("y").encode_labels("tags").encode_labels("stars")
    assert plain(whole(encoded)) == plain(
        {"y": np.array([1, 0, 1]), "tags": fl.Ragged([0, 1, 0], [0, 1, 1, 3]), "stars": np.array([2, 0, 1])}
    )
    assert encoded.rename({"y": "label"}).keep("label").cache().split([1, 1])[0].classes == {"label": ["a", "b"]}
    assert whole(source({"y": ["b", "a"]}).encode_labels("y", ["c", "b", "a"]))["y"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["a", "z"], '"z" is not among'),
        (["a", None], "missing"),
        ([["a", "a"], ["z"]], '"z"'),
        ([["a"], None], "missing"),
    ],
)
def test_an_unknown_or_missing_label_raises(source, values, words):
    with pytest.raises(fl.DataError, match=f'row 1, column "y".*{words}'):
        whole(source({"y": values}).encode_labels("y", ["a"]))


def test_a_stream_needs_its_classes():
    with pytest.raises(ValueError, match=r"classes=\["):
        fl.Stream.from_generator(range).encode_labels("y")


def test_a_map_gets_sequences_as_arrays_and_must_return_a_row(source):
    rows = source({"ids": [[1], [2, 3]], "meta": [{"a": [1]}, None]})
    assert list(rows.map(lambda row: (type(row["ids"]), row["meta"]))) == [(np.ndarray, {"a": [1]}), (np.ndarray, None)]
    with pytest.raises(TypeError, match="returned None"):
        whole(rows.map(lambda row: None))


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_buffer": 5}])
def test_map_batches_gets_exactly_the_loaders_batches(source, options):
    rows = source({"x": np.arange(1000)}).map_batches(lambda batch: {"size": [len(batch["x"])] * len(batch["x"])})
    assert [set(batch["size"].tolist()) for batch in fl.DataLoader(rows, 7, **options)] == [{7}] * 142 + [{6}]


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda batch: {"x": [1]}, "got 2 rows and returned 1"), (lambda batch: None, "must return a dict of columns")],
)
def test_map_batches_must_return_as_many_rows(source, function, words):
    with pytest.raises(fl.DataError, match=words):
        whole(source({"x": [1, 2]}).map_batches(function))


def draw(name):
    return lambda row, rng: {**row, name: rng.random()}


def test_random_numbers_differ_by_seed_epoch_transform_and_row_and_by_nothing_else(source):
    rows = source({"x": np.arange(6)}).random_map(draw("a"))
    rows = (rows.filter(bool) if isinstance(rows, fl.Stream) else rows).random_map(draw("b"))

    def numbers(loader):
        return {(row, name): batch[name][i] for batch in loader for i, row in enumerate(batch["x"]) for name in "ab"}

    loaders = [fl.DataLoader(rows, 4, seed=seed) for seed in (0, 1)]
    runs = [numbers(loader) for loader in loaders for _ in range(2)]
    assert len({number for run in runs for number in run.values()}) == 4 * 12
    assert numbers(fl.DataLoader(rows.keep("x", "a", "b"), 1, True, num_workers=0)) == runs[0]


def test_the_same_random_rows_joined_twice_get_other_numbers(source):
    rows = source({"x": np.arange(3)}).random_map(draw("a"))
    assert len(set(whole(fl.concat([rows, rows]))["a"])) == 6


@pytest.mark.parametrize(("library", "maker"), [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")])
def test_map_batches_may_return_a_table(source, library, maker):
    table = getattr(pytest.importorskip(library), maker)
    rows = source({"n": [2**60 + 1, 2]}).map_batches(lambda batch: table({"n": batch["n"], "x": [0.5, 1.5]}))
    assert plain(whole(rows)) == plain({"n": np.array([2**60 + 1, 2]), "x": np.array([0.5, 1.5])})


def test_map_batches_refuses_a_list_of_rows(source):
    with pytest.raises(fl.DataError, match="not a list of rows"):
        whole(source({"n": [1]}).map_batches(lambda batch: [{"n": 1}]))


def test_a_cast_to_integers_never_goes_through_floats(source):
    odd = 2**53 + 1
    rows = source({"x": [f"{odd}.0", str(odd), "1e3", Decimal(f"{odd}.00")]}).cast({"x": "int64"})
    assert whole(rows)["x"].tolist() == [odd, odd, 1000, odd]
    with pytest.raises(fl.DataError, match=r"row 1.* 0\.5 does not fit"):
        whole(source({"x": [str(odd), "0.5"]}).cast({"x": "int64"}))


def test_lists_are_not_cast_to_their_repr(source):
    with pytest.raises(fl.DataError, match="cannot be cast to str"):
        whole(source({"x": [["a"], ["b", "c"]]}).cast({"x": str}))


def test_nan_among_text_is_missing(source):
    assert whole(source({"x": ["a", np.nan, None]}).fill_missing({"x": "?"}))["x"] == ["a", "?", "?"]


def test_a_list_cannot_fill_single_numbers():
    with pytest.raises(ValueError, match="fill value"):
        fl.as_dataset({"x": [1.0, None]}).fill_missing({"x": []})


def test_a_column_that_is_gone_after_a_map_cannot_be_read():
    rows = fl.as_dataset({"x": [1], "y": [2]}).map(dict)
    for without in (rows.keep("x"), rows.rename({"y": "z"}), rows.stack("z", ["y"])):
        with pytest.raises(fl.DataError, match='no column "y"'):
            without.column("y")


@pytest.mark.parametrize("classes", [None, ["a", "b"]])
def test_encoded_lists_of_labels_are_known_to_be_ragged_before_a_row_is_read(tmp_path, classes):
    (tmp_path / "tags.jsonl").write_text('{"tags": ["b", "a"]}\n{"tags": ["a"]}\n')
    for rows in fl.read(tmp_path / "tags.jsonl"), fl.as_dataset({"tags": [["b", "a"], ["a"]]}):
        encoded = rows.encode_labels("tags", classes)
        assert repr(encoded) == "Dataset(2 rows; tags: int64[*])"
        joined = fl.concat([encoded, fl.as_dataset({"tags": [[1], [0, 0, 1]]})])
        assert joined.column("tags").tolist() == [[1, 0], [0], [1], [0, 0, 1]]
