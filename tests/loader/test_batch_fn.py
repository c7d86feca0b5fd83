"""`batch_fn`: what it gets, where it runs, and its random numbers."""

import os
import pickle
import random
from dataclasses import dataclass, replace

import numpy as np
import pytest

import feedline as fl
from feedline.columns import memory
from feedline.errors import blame
from feedline.loader.batch_functions import BatchFunction
from tests.batches import plain

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:skipped a bad record")

ROWS = fl.as_dataset({"n": range(24), "ids": [[n] * (1 + n % 3) for n in range(24)]})
STREAM = fl.Stream.from_generator(lambda seed: ROWS)
SOURCES = pytest.mark.parametrize("source", [ROWS, ROWS.map(dict), STREAM], ids=["table", "map", "stream"])


def draw(batch, rng):
    return {**batch, "draw": int(rng.integers(1 << 62))}


def draws(source, *arguments, **options):
    return [batch["draw"] for batch in fl.DataLoader(source, *arguments, batch_fn=draw, **options)]


def test_it_runs_after_padding_or_collate_fn_and_before_output():
    torch = pytest.importorskip("torch")

    def shaped(batch, rng):
        return {"ids": batch["ids"] + 1, "width": batch["ids"].shape[1], "numpy": type(batch["ids"]) is np.ndarray}

    batch = next(iter(fl.DataLoader(ROWS, 2, pad=-1, batch_fn=shaped, output="torch", device="cpu")))
    assert torch.equal(batch["ids"], torch.tensor([[1, 0], [2, 2]]))
    assert (batch["width"], type(batch["width"]), batch["numpy"]) == (2, int, True)
    assert list(fl.DataLoader(ROWS, 10, collate_fn=len, batch_fn=lambda count, rng: -count)) == [-10, -10, -4]


@SOURCES
@pytest.mark.parametrize("size", [1, 5])
def test_its_numbers_depend_on_the_seed_the_epoch_and_the_place_alone(source, size):
    expected = draws(source, size, num_workers=0)
    for workers in {}, {"num_workers": 3, "executor": "threads", "prefetch": 9}, {"num_workers": 2}:
        assert draws(source, size, **workers) == expected
    assert draws(source, size, shard=(1, 2), drop_last=True) == expected[1 : 24 // (2 * size) * 2 : 2]
    loader = fl.DataLoader(source, size, batch_fn=draw)
    first, second = ([batch["draw"] for batch in loader] for _ in range(2))
    others = [*first, *second, *draws(source, size, seed=1)]
    assert first == expected
    assert len(set(others)) == 3 * len(expected)


@SOURCES
def test_peek_and_a_pickled_loader_give_the_same_batch(source):
    loader = fl.DataLoader(source, 5, True, steps=4, batch_fn=lambda batch, rng: draw(batch, rng))
    list(loader)
    copy, peeked = pickle.loads(pickle.dumps(loader)), loader.peek(2)
    batches = plain(list(loader))
    assert (plain(list(copy)), plain(peeked)) == (batches, batches[2])


def test_it_counts_as_the_user_s_code():
    """So workers are processes, with seeded global generators; and with no workers it runs only when asked."""

    def seen(**options):
        return list(fl.DataLoader(ROWS, 4, batch_fn=lambda batch, rng: (os.getpid(), random.random()), **options))

    one, two = seen(num_workers=1), seen(num_workers=2)
    assert os.getpid() not in [pid for pid, _ in one]
    assert [number for _, number in one] == [number for _, number in two]
    assert len({number for _, number in one}) == 6
    calls = []
    with fl.DataLoader(ROWS, 1, num_workers=0, batch_fn=lambda batch, rng: calls.append(1) or batch) as loader:
        assert [len(calls) for _ in loader] == list(range(1, 25))


@SOURCES
@pytest.mark.parametrize("workers", [None, 2])
def test_its_error_comes_at_its_batch_and_is_never_skipped(source, workers):
    def failing(batch, rng):
        if batch["n"][0] == 18:
            raise fl.DataError("no good")
        return batch

    served = []
    with pytest.raises(fl.DataError, match="no good") as caught:
        served.extend(fl.DataLoader(source, 2, batch_fn=failing, on_error="skip", num_workers=workers))
    assert len(served) == 9
    assert caught.value.__notes__ == ["Raised by batch_fn, on the rows [18, 19]."]


def test_it_sees_no_skipped_row_and_runs_once_a_batch():
    def checked(row):
        if row["n"] in (1, 4, 5):
            raise fl.DataError("bad")
        return row

    calls = []
    loader = fl.DataLoader(
        ROWS[:8].map(checked), 2, on_error="skip", batch_fn=lambda batch, rng: calls.append(1) or batch
    )
    assert [batch["n"].tolist() for batch in loader] == [[0], [2, 3], [6, 7]]
    assert len(calls) == 3


def test_large_results_cut_a_task_short_and_lose_no_batch(monkeypatch):
    expected = draws(ROWS, 1)
    monkeypatch.setattr(memory, "MOST_TASK_BYTES", 1000)
    loader = fl.DataLoader(ROWS, 1, batch_fn=lambda batch, rng: draw({"large": np.zeros(1000)}, rng))
    assert [batch["draw"] for batch in loader] == expected


def test_a_wrong_function_is_refused():
    with pytest.raises(TypeError, match=r"fn\(batch, rng\)"):
        fl.DataLoader(ROWS, 2, batch_fn=lambda batch: batch)
    with pytest.raises(TypeError, match=r"batch_fn=Told\(\)"):
        fl.DataLoader(ROWS, 2, batch_fn=Told)
    with pytest.raises(TypeError, match="Return the batch"):
        list(fl.DataLoader(ROWS, 2, batch_fn=lambda batch, rng: None))


@dataclass(frozen=True)
class Told(BatchFunction):
    length: int | None = None

    def __call__(self, batch, rng):
        if 23 in batch.get("n", ()):
            raise blame(fl.DataError("too large"), list(batch["n"]).index(23))
        return [self.length]

    def _for_loader(self, packed_length):
        return replace(self, length=packed_length)


def test_a_built_in_is_told_the_packed_length(tmp_path):
    short, long = (ROWS.keep("ids").pack("ids", length, split=False) for length in (4, 6))
    stream = STREAM.keep("ids").pack("ids", 5, split=True)
    sources = [
        (short.cast({"ids": "int32"}).split([1, 1])[0], 4),
        (long.cache(tmp_path), 6),
        (fl.mix([short, long], [1, 1], length=9), 6),
        (stream.filter(bool).repeat(2), 5),
        (stream.flat_map(lambda row: [row]), None),
        (fl.concat([short.keep("ids"), ROWS.keep("ids")]), None),
    ]
    for source, length in sources:
        assert {told for (told,) in fl.DataLoader(source, 2, batch_fn=Told())} == {length}


def test_a_built_in_names_the_row_that_it_blames():
    with pytest.raises(fl.DataError, match="row 23: too large"):
        list(fl.DataLoader(ROWS, 5, True, batch_fn=Told()))


def test_ranks_that_read_their_own_files_draw_other_numbers(tmp_path):
    rows = fl.stream(fl.write(ROWS, tmp_path / "rows.parquet", shards=8))
    for options in {}, {"steps": 5}:
        first, second = (draws(rows, 3, shard=(rank, 2), shard_by="files", **options) for rank in range(2))
        assert len({*first, *second}) == 2 * len(first)
        assert draws(rows, 3, shard=(1, 2), shard_by="files", num_workers=2, **options) == second


def test_its_result_may_be_a_sparse_tensor():
    torch = pytest.importorskip("torch")
    loader = fl.DataLoader(ROWS, 12, batch_fn=lambda batch, rng: torch.from_numpy(batch["n"]).to_sparse())
    assert [batch.to_dense().tolist() for batch in loader] == [list(range(12)), list(range(12, 24))]
