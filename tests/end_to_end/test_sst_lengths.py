"""Buckets and token budgets on the lengths of real sentences."""

import re

import numpy as np
import pytest

import feedline as fl

PAD = {"ids": fl.Pad(0, attention_mask="real")}


@pytest.fixture
def sentences(shared):
    """The binary training split: every tree whose root is not neutral."""
    trees = [tree for tree in (shared / "sst/train.txt").read_text("utf-8").splitlines() if not tree.startswith("(2")]
    lengths = [len(re.findall(r"\(\d [^()]+\)", tree)) for tree in trees]
    assert len(lengths) == 6920
    return fl.as_dataset({"ids": [np.ones(length, np.int64) for length in lengths]}).with_index("row")


def masks_of_an_epoch(loader) -> list[np.ndarray]:
    batches = list(loader)
    assert sorted(np.concatenate([batch["row"] for batch in batches])) == list(range(6920))
    return [batch["real"] for batch in batches]


def test_buckets_of_32_pad_under_one_percent(sentences):
    loader = fl.DataLoader(sentences, 32, shuffle=True, bucket_by="ids", pad=PAD)
    for _ in range(3):
        masks = masks_of_an_epoch(loader)
        assert sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks) > 0.99


@pytest.mark.parametrize("budget", [512, 1024, 4096])
def test_token_budget_is_over_90_percent_full_with_the_same_len_every_epoch(sentences, budget):
    loader = fl.DataLoader(sentences, max_tokens=budget, shuffle=True, bucket_by="ids", pad=PAD)
    steps = len(loader)
    for _ in range(3):
        masks = masks_of_an_epoch(loader)
        assert len(masks) == len(loader) == steps
        assert max(mask.size for mask in masks) <= budget
        assert sum(mask.sum() for mask in masks) / (steps * budget) > 0.9
