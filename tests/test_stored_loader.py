"""Pickled loaders that an earlier release wrote. The samples are never written again."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import feedline as fl
from feedline.torch import DistTensorData, Instance, build_nlp_test_loader, build_nlp_train_loader
from tests.batches import plain

SAMPLES = Path(__file__).parent / "samples"


def loaders():
    rows = fl.as_dataset({"ids": [list(range(row % 5 + 1)) for row in range(24)], "row": np.arange(24)})
    pad = {"ids": fl.Pad(-1, side="left", attention_mask="mask")}
    made = [
        fl.DataLoader(rows, 5, True, seed=3, bucket_by="ids", pad=pad, fill_last="real", shard=(1, 2)),
        fl.DataLoader(rows, 4, weights=np.arange(24), steps=5, collate_fn=len, num_workers=0, shard="auto"),
        fl.DataLoader(fl.Stream.from_generator(range, seeds=[9, 7]), 3, True, shuffle_buffer=2),
        fl.DataLoader(fl.as_dataset({"n": [None, 1, 2, 3]}), 2, on_error="skip"),
    ]
    with pytest.warns(UserWarning, match="skipped"):
        running = [(loader, batches := iter(loader), next(batches)) for loader in made]
    return [(loader, batches) for loader, batches, _ in running]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_pickled_loaders_go_on_from_where_they_were(version):
    pickled = (SAMPLES / f"loaders-v{version}.pickle").read_bytes()
    for saved, (loader, rest) in zip(pickle.loads(pickled), loaders(), strict=True):
        assert list(map(str, saved.skipped)) == list(map(str, loader.skipped))
        assert plain([list(saved), list(saved)]) == plain([list(rest), list(loader)])


def libai_loaders():
    rows = [Instance(x=DistTensorData(torch.tensor(number), placement_idx=-1)) for number in range(5)]
    train, _, _ = build_nlp_train_loader(rows, 4, num_workers=0, consumed_samples=3, shuffle=False)
    return train, build_nlp_test_loader(rows, 3, num_workers=0)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_pickled_libai_loaders_keep_their_place(version):
    saved = pickle.loads((SAMPLES / f"libai-loaders-v{version}.pickle").read_bytes())
    for train, test in saved, libai_loaders():
        assert next(iter(train)).get("x").tensor.tolist() == [3, 4, 0, 1]
        assert [batch.get("x").tensor.tolist() for batch in test] == [[0, 1, 2], [3, 4]]
