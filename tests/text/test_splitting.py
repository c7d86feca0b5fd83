import random

import pytest

from feedline.text import Field, LabelField, TabularDataset, Vocab
from feedline.text.datasets import rationed_split, stratified_split


@pytest.mark.filterwarnings("ignore:.*empty")
def test_the_parts_hold_every_item_once_and_near_their_shares():
    rng = random.Random(0)
    for _ in range(200):
        size, (low, high) = rng.randrange(30), sorted(rng.randrange(11) / 10 for _ in range(2))
        shares = low, high - low, 1 - high
        parts = rationed_split(range(size), *shares, shuffle=True)
        assert sorted(item for part in parts for item in part) == list(range(size))
        assert all(abs(len(part) - share * size) <= 1.001 for part, share in zip(parts, shares, strict=True))


def test_each_label_is_shared_out_and_the_list_is_left_as_it_was():
    examples = [{"y": (n, "ba"[n % 3 > 0])} for n in range(12)]
    parts = stratified_split(examples, 0.5, 0.25, 0.25, "y", shuffle=True)
    assert ["".join(example["y"][1] for example in part) for part in parts] == ["aaaabb", "aab", "aab"]
    assert [example["y"][0] for example in examples] == list(range(12))


def test_an_empty_part_warns():
    with pytest.warns(UserWarning, match="test_ratio=0.01 leaves its part of 12 examples empty"):
        rationed_split(range(12), 0.99, None, 0.01, False)
    with pytest.warns(UserWarning, match="no rows|empty"):
        TabularDataset({"x": ["a"] * 12}, [Field("x")]).split(0.99)


def test_ratios_must_add_up():
    with pytest.raises(ValueError, match="add up to 1"):
        rationed_split(range(12), 8, None, 2, False)


def test_a_group_stays_in_one_part_and_only_the_first_part_is_counted():
    rows = [(f"w{n}", f"author {n // 3}") for n in range(30)]
    text, author = Field("text", numericalizer=Vocab(specials=())), LabelField("author")
    train, test = TabularDataset(rows, [text, author]).split(0.7, group="author")
    assert (len(train), len(test), set(train.author) & set(test.author)) == (21, 9, set())
    assert text.vocab.itos == [tokens[0] for _, tokens in train.text]
