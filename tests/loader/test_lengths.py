"""What `bucket_by` and `max_tokens` measure: floats, other axes, and columns of one width."""

import numpy as np
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def rows_of(batches):
    return sorted(sorted(batch["row"].tolist()) for batch in batches)


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_budget_in_seconds_is_kept_and_used(dtype, scale):
    seconds = (np.random.default_rng(0).uniform(0.2, 15, 6000) * scale).astype(dtype)
    budget = 200.5 * scale
    loader = fl.DataLoader({"row": range(6000), "s": seconds}, shuffle=True, bucket_by="s", max_tokens=budget)
    batches = list(loader)
    padded = [len(batch["s"]) * float(batch["s"].max()) for batch in batches]
    assert sorted(row for batch in rows_of(batches) for row in batch) == list(range(6000))
    assert max(padded) <= budget
    assert seconds.sum() > 0.95 * sum(padded) > 0.85 * budget * len(loader)
    assert rows_of(loader) != rows_of(batches)


def test_fractions_count():
    rows = {"row": range(4), "s": [0.9, 0.1, 0.8, 0.2]}
    assert rows_of(fl.DataLoader(rows, 2, bucket_by="s")) == [[0, 2], [1, 3]]
    assert rows_of(fl.DataLoader(rows, 2, bucket_by=rows["s"])) == [[0, 2], [1, 3]]
    assert rows_of(fl.DataLoader(rows, max_tokens=0.9, bucket_by="s")) == [[0], [1, 3], [2]]
    assert rows_of(fl.DataLoader({"row": range(3), "s": [0.0] * 3}, max_tokens=0.5, bucket_by="s")) == [[0, 1, 2]]
    assert rows_of(fl.DataLoader({"row": range(2), "s": [0, 0]}, max_tokens=0.5, bucket_by="s")) == [[0], [1]]


def test_a_pad_for_all_does_not_round_seconds():
    rows = {"row": range(2), "s": [0.5, 0.4], "wave": [[1.0], [1.0, 2.0]]}
    assert rows_of(fl.DataLoader(rows, max_tokens=1, bucket_by="s", pad=fl.Pad(multiple_of=160))) == [[0, 1]]


def test_a_fraction_after_a_block_of_whole_numbers():
    rows = fl.as_dataset(range(1100)).map(lambda row: {"row": row, "s": 1 if row < 1098 else 1.75})
    assert [1098] in rows_of(fl.DataLoader(rows, max_tokens=3, bucket_by="s"))


@pytest.mark.parametrize("bad", [np.inf, np.nan, None, -0.5, -1])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_length_that_is_none_names_its_row_and_column(bad, on_error, tmp_path):
    lengths = [2 if bad == -1 else 2.5, bad, 1]
    path = fl.write({"s": lengths}, tmp_path / "rows.parquet")
    for source, options in (fl.read(path), {}), (fl.stream(path), {}), (fl.stream(path), {"shard_by": "files"}):
        with pytest.raises(fl.DataError, match=r'rows\.parquet, row 1, column "s": a length must be finite'):
            list(fl.DataLoader(source, 2, bucket_by="s", on_error=on_error, **options))
    assert len(fl.DataLoader(fl.read(path).filter(lambda row: 0 <= row["s"] < 9), 2, bucket_by="s")) == 1
    with pytest.raises(ValueError, match="that of row 1 is"):
        fl.DataLoader(range(3), 2, bucket_by=np.array(lengths, float))


def test_a_clip_over_the_budget():
    with pytest.raises(fl.DataError, match=r'row 1, column "s": this row takes 30\.5, more than max_tokens=30\.'):
        fl.DataLoader({"s": [1.0, 30.5]}, max_tokens=30.0, bucket_by="s")


@pytest.mark.parametrize("budget", [0, 0.0, -1.5, np.inf, np.nan, "9", True])
def test_a_budget_that_is_none(budget):
    with pytest.raises((TypeError, ValueError), match="max_tokens"):
        fl.DataLoader({"s": [1.0]}, max_tokens=budget, bucket_by="s")


@pytest.mark.parametrize("kind", ["dataset", "stream", "files"])
@pytest.mark.parametrize("axis", [-1, (1, 2)])
def test_a_column_counts_along_the_axes_that_are_padded(axis, kind, tmp_path):
    def made(row):
        n = row["n"]
        return {"x": np.ones((2, 6 if axis == -1 else 1 + n % 7, 1 + n * n % 11), np.uint8), "n": n}

    path = fl.write({"n": range(150)}, tmp_path / "rows.parquet")
    source = (fl.read if kind == "dataset" else fl.stream)(path).map(made).cast({"x": "float32"})
    source = source if kind == "dataset" else source.filter(len)
    options = {"shard_by": "files", "steps": 20} if kind == "files" else {}
    pad = {"x": fl.Pad(axis=axis, multiple_of=2, padding_mask="gap")}
    with fl.DataLoader(source, shuffle=True, max_tokens=200, bucket_by="x", pad=pad, **options) as loader:
        sizes = [batch["gap"].size for batch in loader]
    assert 140 < np.mean(sizes) <= max(sizes) <= 200


@pytest.mark.parametrize("by", ["a", ("a", "b")])
def test_columns_of_one_width_count_at_that_width(by):
    rows = {"a": [[1] * (1 + n % 5) for n in range(99)], "b": [[1] * (1 + n % 9) for n in range(99)]}
    loader = fl.DataLoader(rows, max_tokens=40, bucket_by=by, pad={("a", "b"): 0})
    assert 30 < max(sum(batch[name].size for name in by) for batch in loader) <= 40


def test_a_streams_state_knows_the_axis():
    rows = fl.Stream.from_generator(lambda seed: [{"x": np.ones((2, 3))}])
    state = fl.DataLoader(rows, 2, bucket_by="x", pad={"x": fl.Pad(axis=1)}).state_dict()
    with pytest.raises(fl.StateError, match="bucket_by differs"):
        fl.DataLoader(rows, 2, bucket_by="x", pad={"x": 0}).load_state_dict(state)
