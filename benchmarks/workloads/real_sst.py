"""Real sentences, from the Stanford Sentiment Treebank. The epoch is short, so its start-up counts."""

import re
from pathlib import Path

import numpy as np

from benchmarks.pad_in_memory import padding_workload
from benchmarks.sentences import Sentences

LEAF = re.compile(r"\(\d ([^()]+)\)")


def write(folder: Path, treebank: Path) -> None:
    """Each line of the treebank is a tree such as `(3 (2 A) (4 delight))`, whose root holds the sentence's label."""
    trees = [tree for path in sorted(treebank.glob("*.txt")) for tree in path.read_text("utf-8").splitlines()]
    rows = [LEAF.findall(tree) for tree in trees]
    _, ids = np.unique(np.concatenate(rows), return_inverse=True)
    offsets = np.cumsum([0, *map(len, rows)])
    Sentences(ids + 1, offsets, np.array([int(tree[1]) for tree in trees])).save(folder)


WORKLOAD = padding_workload("the sentences of SST in memory", 32, write=write, real_files="sst")
