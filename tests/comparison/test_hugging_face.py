"""`as_dataset` gives the rows that a Hugging Face dataset itself gives."""

import datasets
import numpy as np
import pytest

import feedline as fl

ROWS = 50


@pytest.fixture(params=["in memory", "memory-mapped in shards"])
def theirs(request, tmp_path):
    dataset = datasets.Dataset.from_dict(
        {
            "n": list(range(ROWS)),
            "text": [f"row {n}" for n in range(ROWS)],
            "ids": [list(range(n, n + 1 + n % 5)) for n in range(ROWS)],
        }
    )
    if request.param == "in memory":
        return dataset
    dataset.save_to_disk(tmp_path / "dataset", num_shards=3)
    return datasets.load_from_disk(tmp_path / "dataset")


VIEWS = {
    "plain": lambda ds: ds,
    "shuffled": lambda ds: ds.shuffle(seed=1),
    "selected": lambda ds: ds.select([7, 3, 3, 41]),
    "sliced": lambda ds: ds.select(range(10, 30)),
    "shuffled and selected": lambda ds: ds.shuffle(seed=1).select(range(5, 25)),
    "filtered": lambda ds: ds.filter(lambda row: row["n"] % 3 == 0),
    "numpy format": lambda ds: ds.shuffle(seed=1).with_format("numpy"),
    "torch format": lambda ds: ds.shuffle(seed=1).with_format("torch"),
    "format of some columns": lambda ds: ds.with_format("numpy", columns=["n", "ids"]),
    "transform": lambda ds: ds.shuffle(seed=1).with_transform(
        lambda batch: {"n": [-n for n in batch["n"]], "ids": [[*ids, 0] for ids in batch["ids"]]}
    ),
}


def plain(row: dict) -> dict:
    return {name: np.asarray(value).tolist() for name, value in row.items()}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_rows_and_batches_are_those_of_the_view(theirs, view):
    theirs = view(theirs)
    expected = [plain(row) for row in theirs]
    ours = fl.as_dataset(theirs)
    assert [plain(ours[i]) for i in range(len(ours))] == expected

    found = []
    for batch in fl.DataLoader(ours, 8, pad={"ids": fl.Pad(-1, lengths="length")}):
        lengths = batch.pop("length")
        batch["ids"] = [ids[:length] for ids, length in zip(batch["ids"], lengths, strict=True)]
        found += [plain(dict(zip(batch, row, strict=True))) for row in zip(*batch.values(), strict=True)]
    assert found == expected


@pytest.mark.parametrize("format", ["arrow", "pandas"])
def test_table_formats_give_plain_rows(theirs, format):
    shuffled = theirs.shuffle(seed=1)
    ours = fl.as_dataset(shuffled.with_format(format))
    assert [plain(ours[i]) for i in range(len(ours))] == shuffled.to_list()


def test_transform_runs_at_every_read(theirs):
    rng = np.random.default_rng(0)
    loader = fl.DataLoader(fl.as_dataset(theirs.with_transform(lambda batch: {"x": rng.random(len(batch["n"]))})), ROWS)
    (first,), (second,) = loader, loader
    assert not np.array_equal(first["x"], second["x"])
