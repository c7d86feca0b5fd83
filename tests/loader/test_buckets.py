import numpy as np
import pytest

import feedline as fl


def sequences(lengths):
    return fl.Ragged(np.ones(lengths.sum(), np.int64), np.cumsum([0, *lengths]))


def lognormal(size, seed=0, mean=3.0):
    return np.random.default_rng(seed).lognormal(mean, 0.6, size).astype(int) + 1


def corpus(size):
    return fl.as_dataset({"ids": sequences(lognormal(size))}).with_index("row")


def padding(batches, name="ids"):
    return 1 - sum(batch[name].sum() for batch in batches) / sum(batch[name].size for batch in batches)


def test_sorting_four_rows_by_length_saves_a_third_of_the_cells():
    rows = fl.as_dataset({"ids": sequences(np.array([2, 3, 6, 1]))})
    (whole,) = fl.DataLoader(rows, 4, pad=0)
    assert (whole["ids"].size, (whole["ids"] == 0).sum()) == (24, 12)
    pairs = [batch["ids"] for batch in fl.DataLoader(rows, 2, bucket_by="ids", pad=0)]
    assert [pair.shape for pair in pairs] == [(2, 2), (2, 6)]
    assert sum((pair == 0).sum() for pair in pairs) == 4


@pytest.mark.parametrize("options", [{"batch_size": 16}, {"max_tokens": 512}])
@pytest.mark.parametrize("streamed", [False, True])
def test_each_epoch_has_other_batches_in_an_order_that_is_not_by_length(options, streamed):
    rows = corpus(4000)
    source = fl.Stream.from_generator(lambda _: rows) if streamed else rows
    loader = fl.DataLoader(source, shuffle=True, bucket_by="ids", pad=0, **options)
    first, second = list(loader), list(loader)
    members = [{frozenset(batch["row"].tolist()) for batch in epoch} for epoch in (first, second)]
    assert len(members[0] & members[1]) < 0.15 * len(first)
    widths = [batch["ids"].shape[1] for batch in first]
    assert abs(np.corrcoef(widths, np.arange(len(widths)))[0, 1]) < 0.25
    assert padding(first) < 0.05 < 0.5 < padding(list(fl.DataLoader(source, 16, True, pad=0)))


def test_drop_last_with_buckets_does_not_single_out_long_rows():
    rows = corpus(100)
    loader = fl.DataLoader(rows, 16, True, bucket_by="ids", drop_last=True)
    dropped = [set(range(100)) - {row for batch in loader for row in batch["row"].tolist()} for _ in range(30)]
    assert len(set().union(*dropped)) > 50


def test_buckets_stay_tight_when_batches_run_across_epochs():
    batches = list(fl.DataLoader(corpus(4001), 16, True, bucket_by="ids", pad=0, steps=1000))
    assert padding(batches) < 0.03


def test_a_budget_is_nearly_full_and_has_as_many_batches_in_every_epoch():
    loader = fl.DataLoader(corpus(20_000), max_tokens=2048, bucket_by="ids", shuffle=True, pad=0)
    for _ in range(3):
        cells = [batch["ids"].size for batch in loader]
        assert len(cells) == len(loader)
        assert max(cells) <= 2048
        assert np.mean(cells) > 0.93 * 2048


def test_a_budget_counts_every_bucket_column_as_it_is_padded():
    rows = fl.as_dataset({"source": sequences(lognormal(5000, 1, 4.0)), "target": sequences(lognormal(5000, 2))})
    pad = {"source": fl.Pad(multiple_of=8, max_length=128), "target": 0}
    loader = fl.DataLoader(rows, max_tokens=2000, bucket_by=["source", "target"], shuffle=True, pad=pad)
    for _ in range(2):
        batches = list(loader)
        cells = [batch["source"].size + batch["target"].size for batch in batches]
        assert (len(batches), sum(len(batch["source"]) for batch in batches)) == (len(loader), 5000)
        assert 0.85 * 2000 < np.mean(cells) <= max(cells) <= 2000


def test_batch_size_caps_the_rows_under_a_budget():
    batches = list(fl.DataLoader(corpus(500), 10, max_tokens=400, bucket_by="ids", pad=0))
    assert max(len(batch["row"]) for batch in batches) == 10
    assert max(batch["ids"].size for batch in batches) <= 400


def test_a_row_over_the_budget_is_refused_up_front():
    rows = fl.as_dataset({"ids": [[1], [1] * 9, [1] * 12]})
    with pytest.raises(fl.DataError, match=r'row 1, column "ids": this row takes 9 .* longest takes 12.*max_length'):
        fl.DataLoader(rows, max_tokens=8, bucket_by="ids")
    assert len(fl.DataLoader(rows, max_tokens=8, bucket_by="ids", pad=fl.Pad(max_length=8))) == 3


@pytest.mark.parametrize("by", ["text", "length", [3, 1, 4, 2], np.array([3, 1, 4, 2])])
def test_lengths_come_from_text_from_integers_or_from_the_caller(by):
    rows = fl.as_dataset({"text": ["aaa", "a", "aaaa", "aa"], "length": [3, 1, 4, 2]})
    assert [batch["length"].tolist() for batch in fl.DataLoader(rows, 2, bucket_by=by)] == [[1, 2], [3, 4]]


def test_lengths_after_a_random_transform_are_refused_with_a_way_out():
    rows = corpus(10).random_map(lambda row, rng: row)
    with pytest.raises(ValueError, match="array of lengths"):
        fl.DataLoader(rows, 2, bucket_by="ids")


def test_a_stream_that_is_bucketed_after_a_map_maps_each_row_once():
    calls = []
    stream = fl.Stream.from_generator(lambda _: range(50)).map(lambda n: calls.append(n) or {"ids": [1] * (n % 7)})
    assert sum(len(batch["ids"]) for batch in fl.DataLoader(stream, 4, True, bucket_by="ids", pad={"ids": 0})) == 50
    assert sorted(calls) == list(range(50))
