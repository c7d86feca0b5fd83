from dataclasses import dataclass

import jax
import numpy as np
import pytest
import torch

import feedline as fl

ROWS = {"ids": [[1, 2], [3]], "x": np.ones((2, 3), np.float16), "ok": [True, False], "text": ["a", "b"]}


def first(source, **options):
    return next(iter(fl.DataLoader(source, 2, **options)))


def test_torch_keeps_types_text_and_ragged_columns():
    batch = first(ROWS, output="torch")
    assert (batch["x"].dtype, batch["ok"].dtype, batch["text"]) == (torch.float16, torch.bool, ["a", "b"])
    assert isinstance(batch["ids"].values, torch.Tensor)
    assert (batch["ids"].lengths.tolist(), batch["ids"].tolist()) == ([2, 1], [[1, 2], [3]])


def test_torch_batches_go_to_the_device_in_any_structure():
    @dataclass
    class Pair:
        x: float
        y: int

    pair = first([Pair(0.5, 1), Pair(1.5, 2)], output="torch", device="meta")
    inputs, label = first([({"x": torch.ones(2)}, 0)] * 2, output="torch", device="meta")
    made = first(
        range(2), collate_fn=lambda rows: [torch.tensor(rows), np.array(rows)[::-1]], output="torch", device="meta"
    )
    assert {tensor.device.type for tensor in (pair.x, pair.y, inputs["x"], label, *made)} == {"meta"}


def test_jax_narrows_as_it_does_itself_but_refuses_an_integer_that_would_wrap():
    batch = first({**ROWS, "y": [0.5, 1.5]}, output="jax", device="cpu", pad=0)
    assert isinstance(batch["ids"], jax.Array)
    assert (batch["ids"].dtype, batch["y"].dtype, batch["ids"].tolist()) == (np.int32, np.float32, [[1, 2], [3, 0]])
    with pytest.raises(fl.DataError, match=r'column "id": the value 2147483648 does not fit int32.*jax_enable_x64'):
        first({"id": [1, 2**31]}, output="jax")
    with jax.enable_x64():
        assert first({"id": [1, 2**31]}, output="jax")["id"].tolist() == [1, 2**31]


@pytest.mark.parametrize("output", ["torch", "jax"])
def test_an_unknown_device_fails_when_the_loader_is_built(output):
    with pytest.raises(ValueError, match="abacus"):
        fl.DataLoader(ROWS, 2, output=output, device="abacus")
