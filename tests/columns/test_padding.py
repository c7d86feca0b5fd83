import random

import numpy as np
import pytest

import feedline as fl
from feedline.columns.ragged import picked

SEQUENCES = [[5, 3, 8], [2, 9], [7]]


def padded(sequences, how):
    return next(iter(fl.DataLoader({"ids": sequences}, len(sequences), pad={"ids": how})))


def test_three_sequences_make_nine_cells_of_which_three_are_padding():
    ids, mask = fl.pad(SEQUENCES)
    assert ids.tolist() == [[5, 3, 8], [2, 9, 0], [7, 0, 0]]
    assert (mask.dtype, mask.tolist()) == (bool, (ids == 0).tolist())
    ids, mask = fl.pad(SEQUENCES, -1, side="left")
    assert ids.tolist() == [[5, 3, 8], [-1, 2, 9], [-1, -1, 7]]
    assert mask.tolist() == (ids == -1).tolist()


def test_masks_come_from_lengths_and_not_from_the_pad_value():
    batch = padded([[0, 4], [0]], fl.Pad(0, padding_mask="gap", attention_mask="real"))
    assert (batch["gap"].tolist(), batch["real"].tolist()) == ([[False, False], [False, True]], [[1, 1], [1, 0]])
    assert batch["real"].dtype == np.int64


@pytest.mark.parametrize(("sequences", "shape"), [([], (0, 0)), ([[], []], (2, 0)), ([[1, 2], [3, 4]], (2, 2))])
def test_no_rows_empty_rows_and_equal_rows(sequences, shape):
    assert [array.shape for array in fl.pad(sequences)] == [shape, shape]


@pytest.mark.parametrize("seed", range(60))
def test_padding_equals_plain_python(seed):
    rng = random.Random(seed)
    dtype = np.dtype(rng.choice(["int64", "uint16", "float32", "float16", "bool", "uint8"]))
    rest = rng.choice([(), (), (3,), (2, 2)])
    rows = [
        (np.arange(n * np.prod(rest, dtype=int)) % 50 + n).reshape(n, *rest).astype(dtype)
        for n in rng.choices(range(12), k=70)
    ]
    multiple = rng.choice([1, 1, 4])
    limit = rng.choice([{}, {"length": 8}, {"max_length": 8}])
    out_dtype = rng.choice([None, None, "int64", "float32"])
    side = rng.choice(["left", "right"])
    how = fl.Pad(1, side=side, multiple_of=multiple, dtype=out_dtype, padding_mask="gap", lengths="length", **limit)
    for batch in fl.DataLoader(
        fl.as_dataset({"x": rows}).with_index("row"), rng.choice([1, 3, 16]), True, pad={"x": how}
    ):
        kept = [rows[row][: 8 if limit else None] for row in batch["row"]]
        width = limit.get("length", -(-max(map(len, kept)) // multiple) * multiple)
        expected, gap = np.ones((len(kept), width, *rest), out_dtype or dtype), np.ones((len(kept), width), bool)
        for place, row in enumerate(kept):
            real = slice(len(row)) if side == "right" else slice(width - len(row), width)
            expected[place, real], gap[place, real] = row, False
        np.testing.assert_array_equal(batch["x"], expected, strict=True)
        np.testing.assert_array_equal(batch["gap"], gap, strict=True)
        assert batch["length"].tolist() == list(map(len, kept))


def test_one_value_pads_every_ragged_column_and_a_dict_only_those_it_names():
    rows = {"a": SEQUENCES, "b": SEQUENCES, "y": [1, 2, 3]}
    assert {name: column.shape for name, column in next(iter(fl.DataLoader(rows, 3, pad=0))).items()} == {
        "a": (3, 3),
        "b": (3, 3),
        "y": (3,),
    }
    assert next(iter(fl.DataLoader(rows, 3, pad={"a": 0})))["b"].tolist() == SEQUENCES


def test_a_mask_replaces_a_column_of_its_name():
    rows = {"attention_mask": [[1], [1, 1]], "ids": [[4], [5, 6]]}
    (batch,) = fl.DataLoader(rows, 2, pad={"ids": fl.Pad(attention_mask="attention_mask")})
    assert batch["attention_mask"].tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("sequences", "how", "words"),
    [
        ([np.ones(1, np.uint16), np.ones(2, np.uint16)], fl.Pad(-100), "pad value -100 does not fit .* uint16"),
        (SEQUENCES, fl.Pad(0.5), "pad value 0.5 does not fit"),
        ([[1], [2, 70_000]], fl.Pad(dtype="int16"), 'row 1, column "ids": the value 70000 does not fit int16'),
        ([["a"], ["b", "c"]], fl.Pad(), "only sequences of numbers"),
        ([1, 2], fl.Pad(), "only sequences of numbers"),
        ([[1], None], fl.Pad(), "row 1.*fill_missing"),
    ],
)
def test_what_padding_would_change_is_refused(sequences, how, words):
    with pytest.raises(fl.DataError, match=words):
        padded(sequences, how)


@pytest.mark.parametrize(
    "options",
    [
        {"value": "x"},
        {"side": "up"},
        {"length": 0},
        {"length": 4, "max_length": 8},
        {"max_length": 10, "multiple_of": 8},
        {"dtype": "text"},
        {"value": -1, "dtype": "uint8"},
        {"attention_mask": True},
    ],
)
def test_a_wrong_pad_fails_when_it_is_built(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        fl.Pad(**options)


def test_a_batch_too_large_to_pad_is_refused_at_its_longest_row():
    lengths = np.ones(5000, np.int64)
    lengths[77] = 1_000_000
    rows = fl.Ragged(np.zeros(lengths.sum(), np.int64), np.cumsum([0, *lengths]))
    with pytest.raises(fl.DataError, match=r'row 77, column "ids": .* 37\.3 GiB.*max_length'):
        padded(rows, 0)
    with pytest.raises(fl.DataError, match="limit is 8"):
        padded(SEQUENCES, fl.Pad(length=2**62))


def test_one_pad_for_all_never_passes_by_a_functions_rows_of_one_length():
    rows = fl.as_dataset([1, 2, 3]).map(lambda n: {"ids": [7] * n})
    with pytest.raises(fl.DataError, match="Name the columns"):
        list(fl.DataLoader(rows, 2, pad=fl.Pad(length=4)))
    assert [batch["ids"].shape for batch in fl.DataLoader(rows, 2, pad={"ids": fl.Pad(length=4)})] == [(2, 4), (1, 4)]
    assert [batch["ids"].shape for batch in fl.DataLoader(rows, 2, pad=0)] == [(2, 2), (1, 3)]


def test_one_pad_for_all_never_breaks_the_budget_on_rows_of_one_length():
    rows = fl.as_dataset({"ids": [[7] * 8] * 4})
    with pytest.raises(fl.DataError, match="Name the columns"):
        fl.DataLoader(rows, max_tokens=8, bucket_by="ids", pad=fl.Pad(max_length=2))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("dtype", "to"), [("int64", None), ("uint8", None), ("float16", None), ("uint16", "int64")])
@pytest.mark.parametrize(("count", "longest"), [(150_000, 24), (90, 30_000)])
def test_large_outputs_and_rows_longer_than_the_kernels_window(side, dtype, to, count, longest):
    rng = np.random.default_rng(count)
    lengths = rng.integers(0, longest, count)
    values = rng.integers(0, 200, lengths.sum()).astype(dtype)
    rows = {"ids": fl.Ragged(values, np.append(0, lengths.cumsum())), "row": np.arange(count)}
    how = fl.Pad(201, side=side, dtype=to, padding_mask="gap", attention_mask="real")
    for batch in fl.DataLoader(rows, count * 2 // 3, shuffle=True, pad={"ids": how}):
        own = lengths[batch["row"]]
        real = (np.arange(own.max()) < own[:, None])[:, :: 1 if side == "right" else -1]
        expected = np.full(real.shape, 201, to or dtype)
        firsts = (lengths.cumsum() - lengths)[batch["row"]] - (own.cumsum() - own)
        expected[real] = values[firsts.repeat(own) + np.arange(own.sum())]
        assert batch["ids"].dtype == expected.dtype
        assert np.array_equal(batch["ids"], expected)
        assert np.array_equal(batch["gap"], ~real)
        assert np.array_equal(batch["real"], real)


def test_taking_many_rows_equals_numpy_also_for_indices_that_the_kernel_refuses():
    values = np.random.default_rng(0).random(300_000)
    rows = np.random.default_rng(1).integers(len(values), size=5000)
    for own in rows, rows - len(values), rows[::-1]:
        assert np.array_equal(picked(values, own), values[own])
    with pytest.raises(IndexError):
        picked(values, np.append(rows, len(values)))


@pytest.mark.parametrize(("dtype", "to"), [(">i4", None), (">i4", "int64"), (">i8", "int64"), ("int32", ">i8")])
def test_integers_in_the_other_byte_order_keep_their_values(dtype, to):
    rows = {"ids": fl.Ragged(np.array([5, 3, 8], dtype), np.array([0, 2, 3]))}
    ids = next(iter(fl.DataLoader(rows, 2, pad={"ids": fl.Pad(1, dtype=to)})))["ids"]
    assert (ids.tolist(), ids.dtype) == ([[5, 3], [8, 1]], np.dtype(to or "int32"))
