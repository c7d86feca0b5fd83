"""LiBai's loaders and `get_batch` on four ranks, against one process."""

import pickle
from itertools import islice

import numpy as np
import pytest
import torch

from feedline.torch import get_batch
from tests.end_to_end import libai_rank
from tests.end_to_end.libai_rank import MESHES, RESUMED, STEPS, TEST_ROWS
from tests.launch import launch

on_each_mesh = pytest.mark.parametrize("mesh", MESHES)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    launch(4, folder, libai_rank.__file__, folder, forked=True)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(4)]


@pytest.fixture(scope="module")
def alone():
    """The batches of one process: those of training, then those of testing."""
    batches = [*islice(libai_rank.train_loader(None, 1), STEPS), *libai_rank.held_out_loader(None, 1)]
    return [get_batch(batch) for batch in batches]


def along(mesh, name):
    """The ranks at each coordinate of a dimension."""
    names, grid = mesh.split("-"), np.arange(4).reshape(MESHES[mesh])
    if name not in names:
        return [[0, 1, 2, 3]]
    return [sorted(part.ravel().tolist()) for part in np.moveaxis(grid, names.index(name), 0)]


def joined(batches, field):
    return torch.cat([batch[field] for batch in batches])


@on_each_mesh
def test_ranks_of_a_replica_get_the_same_rows_and_replicas_share_them_out(ranks, alone, mesh):
    replicas = along(mesh, "dp")
    for replica in replicas:
        assert all(ranks[rank][mesh]["rows"] == ranks[replica[0]][mesh]["rows"] for rank in replica)
    steps = zip(*(ranks[replica[0]][mesh]["rows"] for replica in replicas), strict=True)
    assert [row for step in steps for batch in step for row in batch] == joined(alone, "ids").tolist()


@on_each_mesh
@pytest.mark.parametrize(("field", "stage"), [("x", 0), ("labels", -1)])
def test_inputs_land_on_the_first_stage_and_labels_on_the_last(ranks, alone, mesh, field, stage):
    holders = along(mesh, "pp")[stage]
    shapes = [batch[field]["shape"] for batch in ranks[holders[0]][mesh]["batches"]]
    assert sum(shape[0] for shape in shapes[STEPS:]) == TEST_ROWS
    for rank, notes in enumerate(ranks):
        tensors = [batch[field] for batch in notes[mesh]["batches"]]
        assert [(tensor["ranks"], tensor["shape"]) for tensor in tensors] == [(holders, shape) for shape in shapes]
        if rank in holders:
            assert [tensor["whole"].shape for tensor in tensors] == shapes
            assert torch.equal(joined(tensors, "whole"), joined(alone, field))
        else:
            assert not joined(tensors, "local").numel()


def test_an_uneven_last_batch_is_dealt_as_torch_expects_and_its_lists_with_it(ranks):
    assert [len(notes["dp"]["rows"][-1]) for notes in ranks] == [2, 1, 1, 1]
    last = [notes["dp"]["batches"][-1] for notes in ranks]
    assert [batch["ids"]["local"].tolist() for batch in last] == [[8, 9], [10, 11], [12], []]
    assert [batch["names"] for batch in last] == [["row 8", "row 9"], ["row 10", "row 11"], ["row 12"], []]


@pytest.mark.parametrize("mesh", ["pp-dp", "dp-tp"])
def test_loss_equals_that_of_one_process(ranks, alone, mesh):
    first, second = libai_rank.weights()
    errors = ((joined(alone, "x") @ first).relu() @ second - joined(alone, "labels")) ** 2
    for rank in along(mesh, "pp")[-1]:
        sizes = [batch["labels"]["shape"][0] for batch in ranks[rank][mesh]["batches"]]
        assert any(size % 2 for size in sizes)
        expected = [part.mean().item() for part in errors.split(sizes)]
        assert ranks[rank][mesh]["losses"] == pytest.approx(expected, rel=1e-5)


@on_each_mesh
def test_consumed_samples_resumes_in_a_later_epoch(ranks, mesh):
    for notes in ranks:
        assert notes[mesh]["resumed"] == notes[mesh]["rows"][RESUMED:STEPS]


@on_each_mesh
@pytest.mark.parametrize(("field", "stage"), [("images", 0), ("labels", -1)])
def test_a_replica_follows_the_mixup_of_its_first_rank(ranks, mesh, field, stage):
    for replica in along(mesh, "dp"):
        for rank in set(replica) & set(along(mesh, "pp")[stage]):
            assert ranks[rank][mesh]["odd"][field]["local"].tolist() == [[replica[0]] * 4] * 2


@on_each_mesh
def test_other_sbp_lists(ranks, mesh):
    stages = along(mesh, "pp")
    assert all(ranks[rank][mesh]["odd"]["same"]["local"].item() is True for rank in stages[0])
    for rank in stages[-1]:
        columns = ranks[rank][mesh]["odd"]["columns"]
        assert columns["whole"].tolist() == [[0, 1, 2, 3, 4]] * len(along(mesh, "dp"))
        assert columns["local"].shape[1] == (5 if len(along(mesh, "tp")) == 1 else 3 - rank % 2)


def test_errors_arrive_on_every_rank(ranks):
    for notes in ranks:
        assert 'column "ragged": the replicas hold the shapes (2, 1) and (2, 2)' in notes["pp-dp"]["error"]
        assert "not ('data',)" in notes["misnamed"]
