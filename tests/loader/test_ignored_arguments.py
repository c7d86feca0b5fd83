"""An argument that would have no effect warns, and the batches stay as they were."""

import numpy as np
import pytest

import feedline as fl

EVEN = {"ids": [[1, 2, 3], [4, 5, 6]]}


@pytest.mark.parametrize("pad", [fl.Pad(length=8), fl.Pad(max_length=2), fl.Pad(multiple_of=2), fl.Pad(dtype="int8")])
@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_one_pad_for_all_warns_of_rows_of_one_length(opener, pad, tmp_path):
    rows = opener(fl.write(fl.as_dataset(EVEN), tmp_path / "rows.parquet"))
    with pytest.warns(UserWarning, match='pad leaves the column "ids" as it is') as caught:
        (batch,) = fl.DataLoader(rows, 2, pad=pad)
    assert (len(caught), batch["ids"].tolist(), batch["ids"].dtype) == (1, EVEN["ids"], np.int64)
    (named,) = fl.DataLoader(rows, 2, pad={"ids": pad})
    assert (named["ids"].shape, named["ids"].dtype) != ((2, 3), np.int64)


@pytest.mark.filterwarnings("error")
def test_a_pad_that_has_its_effect_does_not_warn():
    rows = {"ids": [[1], [2, 3]], "features": np.zeros((2, 5)), "image": np.zeros((2, 5, 5), np.uint8)}
    assert next(iter(fl.DataLoader(rows, 2, pad=fl.Pad(length=4))))["ids"].shape == (2, 4)
    assert next(iter(fl.DataLoader(EVEN, 2, pad=fl.Pad(max_length=4))))["ids"].shape == (2, 3)


@pytest.mark.parametrize(("name", "value"), [("batch_size", 8), ("shuffle", True), ("num_workers", 2), ("dataset", [])])
def test_assigning_a_setting_warns(name, value):
    loader = fl.DataLoader(range(100), 4)
    with pytest.warns(UserWarning, match=f"assigning {name} changes no batch") as caught:
        setattr(loader, name, value)
    assert (caught[0].filename, getattr(loader, name), next(iter(loader)).tolist()) == (__file__, value, [0, 1, 2, 3])


def test_a_new_loader_with_another_batch_size_goes_on_at_the_same_row():
    loader, larger = fl.DataLoader(range(100), 4), fl.DataLoader(range(100), 8)
    next(iter(loader))
    larger.load_state_dict(loader.state_dict())
    assert next(iter(larger)).tolist() == list(range(4, 12))


@pytest.mark.filterwarnings("error")
def test_a_subclass_and_a_trainer_may_keep_notes():
    class Mine(fl.DataLoader):
        def __init__(self, rows):
            super().__init__(rows, 4, shuffle=True)
            self.batch_size, self.dataset, self.shuffle = 4, rows, True

    loader = fl.DataLoader(range(8), 4)
    loader.batch_size, loader.name = 4, "train"
    assert (Mine(range(8)).batch_size, loader.batch_size) == (4, 4)


IGNORED = {
    "shuffle_buffer alone": lambda rows: next(iter(fl.DataLoader(rows, 4, shuffle_buffer=50))),
    "seed=1 has no effect, since a mix": lambda rows: fl.mix([rows], [1], seed=1).take(range(4)),
    "seed=1 has no effect, since shuffle=False": lambda rows: rows.split([1, 1], seed=1, shuffle=False)[0].column(0),
}


@pytest.mark.parametrize("warning", IGNORED)
def test_what_only_shuffling_uses_warns_without_it(warning):
    with pytest.warns(UserWarning, match=warning):
        assert IGNORED[warning](fl.as_dataset(range(8))).tolist() == [0, 1, 2, 3]
