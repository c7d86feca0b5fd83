import numpy as np
import pytest
import torch

import feedline as fl
from feedline.lm import Causal

KEYS = ["input_ids", "labels", "position_ids", "seq_idx", "cu_seq_lens_q", "cu_seq_lens_k"]
KEYS += ["max_length_q", "max_length_k", "use_cache"]


def by_hand(rows, width, flatten):
    """`rows` are lists of documents, each its ids and its labels."""
    columns, sizes = [[], [], [], []], []
    for row in rows:
        padding = 0 if flatten else width - sum(len(ids) for ids, _ in row)
        for ids, labels in [*row, ([0] * padding, [-100] * padding)]:
            if ids:
                values = ids, [-100, *labels[1:]], range(len(ids)), [len(sizes)] * len(ids)
                for column, own in zip(columns, values, strict=True):
                    column += own
                sizes.append(len(ids))
    bounds = np.cumsum([0, *sizes]).tolist()
    shaped = [np.reshape(column, (1 if flatten else len(rows), -1)).tolist() for column in columns]
    return dict(zip(KEYS, [*shaped, bounds, bounds, max(sizes), max(sizes), False], strict=True))


@pytest.mark.parametrize("seed", range(24))
def test_batches_are_those_made_by_hand(seed):
    rng = np.random.default_rng(seed)
    flatten, packs, has_labels = seed % 2 == 0, seed % 3, seed % 4 < 2
    ids = [rng.integers(0, 9, rng.integers(1, 7)).astype(np.uint16) for _ in range(20)]
    labels = [np.where(rng.random(len(each)) < 0.5, each.astype(np.int16), -100) for each in ids]
    source = fl.as_dataset({"input_ids": ids, "labels": labels} if has_labels else {"input_ids": ids})
    source = source.pack(source.columns, 9, split=packs == 2) if packs else source
    rows = []
    for row in source:
        cuts = np.flatnonzero(np.diff(row.get("segment_ids", [0]))) + 1
        parts = (np.split(row[name], cuts) for name in ("input_ids", "labels" if has_labels else "input_ids"))
        rows.append([(one.tolist(), other.tolist()) for one, other in zip(*parts, strict=True)])
    for step, batch in enumerate(fl.DataLoader(source, 3, batch_fn=Causal(flatten=flatten))):
        own = rows[3 * step : 3 * step + 3]
        width = 9 if packs else max(len(row[0][0]) for row in own)
        assert {name: np.asarray(value).tolist() for name, value in batch.items()} == by_hand(own, width, flatten)


def test_types_and_other_columns():
    rows = {"input_ids": [[1, 2], [], [3]], "weight": [0.5, 1, 2], "name": ["a", "b", "c"]}
    (batch,) = fl.DataLoader(rows, 4, batch_fn=Causal(), fill_last="real", output="torch")
    assert list(batch) == [*KEYS, "weight", "name", "real"]
    types = [getattr(batch[name], "dtype", type(batch[name])) for name in KEYS]
    assert types == [*[torch.int64] * 3, *[torch.int32] * 3, int, int, bool]
    assert (batch["cu_seq_lens_q"].tolist(), batch["name"]) == ([0, 2, 4, 5, 6, 8], ["a", "b", "c", "a"])


def test_a_mask_says_what_is_padding_and_is_not_passed_on():
    batch = Causal()(
        {"input_ids": np.array([[9, 9, 1], [2, 3, 9]]), "attention_mask": np.array([[0, 0, 1], [1, 1, 0]])}
    )
    assert (list(batch), batch["input_ids"].tolist()) == (KEYS, [[1, 0], [2, 3]])


def test_one_causal_serves_loaders_of_two_lengths():
    causal, rows = Causal(), fl.as_dataset({"input_ids": [[1, 2]]})
    loaders = [fl.DataLoader(rows.pack("input_ids", length, split=False), 1, batch_fn=causal) for length in (4, 6)]
    assert [batch["labels"].shape for loader in loaders for batch in loader] == [(1, 4), (1, 6)]


@pytest.mark.parametrize("pad", [0, {"labels": 0}])
def test_other_padding_of_the_tokens_is_refused(pad):
    rows = {"input_ids": [[1, 2], [3]], "labels": [[1, 2], [3]], "weights": [[1, 1], [1]]}
    with pytest.raises(ValueError, match="name only your other columns"):
        fl.DataLoader(rows, 2, batch_fn=Causal(), pad=pad)
    (batch,) = fl.DataLoader(rows, 2, batch_fn=Causal(), pad={"weights": 0})
    assert batch["weights"].tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ({"ids": [[1], [2]]}, 'no column "input_ids".*Tokenize'),
        ({"input_ids": [[1], [2, 3]], "labels": [[1], [2]]}, 'row 1, column "labels": it has 1 values'),
        ({"input_ids": [[1], [2]], "labels": [0, 1]}, 'column "labels".*for each token'),
        ({"input_ids": [[1.5], [2]]}, "whole number"),
        ([1, 2], "rows that are dicts"),
    ],
)
def test_what_is_no_tokens_is_an_error(rows, problem):
    with pytest.raises(fl.DataError, match=problem):
        list(fl.DataLoader(rows, 2, batch_fn=Causal()))
