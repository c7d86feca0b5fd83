import copy
import pickle

import numpy as np
import pytest
import torch

import feedline as fl
from feedline.torch import DistTensorData, Instance, get_batch


def test_fields_are_attributes():
    row = Instance(tokens=1, get=2)
    row.mask = 3
    row.set("tokens", 4)
    row._note = "no field"
    assert (row.tokens, row.get("get"), row.get("mask"), len(row)) == (4, 2, 3, 3)
    row.remove("get")
    assert (row.has("get"), row.has("mask")) == (False, True)
    assert list(row.get_fields().items()) == [("tokens", 4), ("mask", 3)]
    assert pickle.loads(pickle.dumps(row)).get_fields() == copy.deepcopy(row).get_fields() == row.get_fields()
    with pytest.raises(AttributeError, match=r"no field \"label\", only \['tokens', 'mask'\]"):
        _ = row.label


@pytest.mark.parametrize("count", [1, 3])
def test_stack_adds_an_axis_and_leaves_the_rows_alone(count):
    def row(number):
        placed = DistTensorData(torch.full((2,), number, dtype=torch.int16), ["split_0", "split_1"], -1)
        return Instance(a=placed, b=torch.tensor(number), c=np.full(2, number, "float32"), d=[number], e=str(number))

    rows = [row(number) for number in range(count)]
    batch = Instance.stack(rows)
    assert batch.a.tensor.tolist() == batch.c.tolist() == [[number] * 2 for number in range(count)]
    assert (batch.a.tensor.dtype, batch.c.dtype) == (torch.int16, torch.float32)
    assert (batch.a.sbp_list, batch.a.placement_idx) == (["split_0", "split_1"], -1)
    assert batch.b.tolist() == [item for (item,) in batch.d] == list(map(int, batch.e)) == list(range(count))
    assert rows[0].a.tensor.shape == (2,)


@pytest.mark.filterwarnings("error")
def test_arrays_may_be_flipped_or_read_only():
    rows = [Instance(x=np.arange(2)[::-1]), Instance(x=np.broadcast_to(7, 2))]
    assert Instance.stack(rows).x.tolist() == [[1, 0], [7, 7]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Instance(x=DistTensorData(torch.zeros(3))), r'column "x": found the shape \(3,\) beside \(2,\)'),
        (Instance(x=DistTensorData(torch.zeros(2).long())), 'column "x": found the type torch.int64 beside'),
        (Instance(x=DistTensorData(torch.zeros(2), placement_idx=-1)), 'column "x".*placement_idx=-1 beside'),
        (Instance(x=torch.zeros(2)), 'column "x": expected a DistTensorData'),
        (Instance(x=DistTensorData(torch.zeros(2)), y=1), r"fields \['x'\], and another \['x', 'y'\]"),
    ],
)
def test_rows_that_disagree_are_refused(other, message):
    with pytest.raises(fl.DataError, match=message):
        Instance.stack([Instance(x=DistTensorData(torch.zeros(2))), other])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2],), "holds a tensor, not a list"),
        ((torch.ones(1), ["split_0"]), 'an entry for "dp" and one for "tp"'),
        ((torch.ones(1), ["split_0", "partial_sum"]), "partial_sum"),
        ((torch.ones(1), ["split_0", "broadcast"], 5), "placement_idx must be 0"),
    ],
)
def test_wrong_placement_fails_when_built(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DistTensorData(*arguments)


def test_without_a_mesh_tensors_stay_plain():
    ids = torch.arange(4)
    field = DistTensorData(ids, placement_idx=-1)
    field.to_global()
    for batch in (Instance(a=field, b=ids, c=["x"]), {"a": field, "b": ids, "c": ["x"]}):
        inputs = get_batch(batch)
        assert inputs["a"] is inputs["b"] is ids
        assert list(inputs.items())[2] == ("c", ["x"])


@pytest.mark.parametrize("value", [2, -10000.0, 0.5, float("nan")])
def test_attention_mask_holds_only_zeros_and_ones(value):
    for dtype in (torch.bool, torch.int64, torch.bfloat16):
        get_batch(Instance(attention_mask=DistTensorData(torch.tensor([[0, 1]], dtype=dtype))))
    with pytest.raises(fl.DataError, match=f'column "attention_mask": found the value {value}'):
        get_batch(Instance(attention_mask=DistTensorData(torch.tensor([[0, 1, value]]))))


def test_mixup_leaves_the_batch_as_it_was():
    batch = Instance(images=DistTensorData(torch.ones(2)), labels=DistTensorData(torch.tensor([0, 1])))
    inputs = get_batch(batch, mixup_func=lambda images, labels: (images.mul_(3), torch.eye(2)[labels]))
    assert (inputs["images"].tolist(), inputs["labels"].tolist()) == ([3, 3], [[1, 0], [0, 1]])
    assert batch.images.tensor.tolist() == [1, 1]
    with pytest.raises(fl.DataError, match='needs the tensors "images" and "labels"'):
        get_batch(Instance(x=torch.ones(1)), mixup_func=max)
