"""A batch is the user's."""

import random

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.columns import memory
from tests.batches import plain


def wide_rows(size=600):
    rng = np.random.default_rng(0)
    lengths = rng.integers(100, 400, size)
    ids = fl.Ragged(rng.integers(1, 999, lengths.sum()), np.cumsum([0, *lengths]))
    return {"ids": ids, "raw": ids, "x": rng.random((size, 300)), "y": pa.array(range(size))}


PAD = {"ids": fl.Pad(attention_mask="mask", lengths="length")}


@pytest.mark.parametrize("output", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("seed", range(3))
def test_any_part_that_is_held_survives_later_batches(seed, output):
    rng = random.Random(seed)
    loader = fl.DataLoader(wide_rows(), 32, True, seed=seed, pad=PAD, output=output, num_workers=rng.choice([0, 2]))
    held = []
    for _ in range(4):
        for batch in loader:
            if rng.random() < 0.2:
                column = batch[rng.choice(["ids", "mask", "x", "raw"])]
                part = column.values if isinstance(column, fl.Ragged) else column
                part = part if output == "jax" else part[1:][::2]
                held.append((part, np.array(part.tolist())))
    loader.close()
    assert len(held) > 5
    assert all(np.array_equal(np.asarray(part), copy) for part, copy in held)


@pytest.mark.parametrize(
    "change", [lambda rows: rows, lambda rows: rows.map(dict), lambda rows: rows.map_batches(dict)]
)
def test_writing_to_a_batch_changes_neither_the_source_nor_another_batch(change):
    rows = change(fl.as_dataset(wide_rows(100)))
    expected = plain(list(fl.DataLoader(rows, 8, pad=PAD)))
    for _ in range(2):
        for batch, want in zip(fl.DataLoader(rows, 8, pad=PAD), expected, strict=True):
            assert plain(batch) == want
            for column in batch.values():
                for array in (column.values, column.offsets) if isinstance(column, fl.Ragged) else (column,):
                    array[...] = 0


def test_a_map_that_changes_its_row_leaves_the_source_alone():
    def bump(row):
        row["x"] += 1
        return row

    for source in ({"x": np.zeros((2, 3))}, {"x": [[0], [0, 0]]}, [{"x": 0}, {"x": 0, "other": 1}]):
        rows = fl.as_dataset(source).map(bump)
        assert np.all(rows[0]["x"] == 1)
        assert np.all(rows[0]["x"] == 1)


def test_a_function_may_reuse_its_own_buffer():
    buffer = np.zeros(4, np.int64)
    rows = fl.as_dataset(range(40)).map_batches(lambda batch: np.add(batch, 0, out=buffer))
    assert np.concatenate(list(fl.DataLoader(rows, 4))).tolist() == list(range(40))


def test_memory_is_used_again_only_after_its_last_view_has_died():
    memory.release()
    first = memory.empty((300, 300), np.int64)
    address, view = first.ctypes.data, first.T[5:].view(np.float64)[::2]
    del first
    second = memory.empty((300, 300), np.int64)
    assert second.ctypes.data != address
    del view
    assert memory.empty(80_000, np.float64).ctypes.data == address


def test_a_map_may_return_one_dict_again_and_again():
    row = {}
    (batch,) = fl.DataLoader(fl.as_dataset(range(4)).map(lambda n: row.update(n=n) or row), 4)
    assert batch["n"].tolist() == [0, 1, 2, 3]
