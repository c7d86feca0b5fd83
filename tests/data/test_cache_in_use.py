"""A saved cache whose files change while they are mapped."""

import os
import pickle
import shutil

import numpy as np
import pytest

import feedline as fl
from feedline.data.datasets import stored
from feedline.loader import task

ROWS = 3000
USES = {
    "take": lambda ds: ds.take([ROWS - 1]),
    "column": lambda ds: ds.column("ids"),
    "keep": lambda ds: list(ds.keep("text")),
    "loader": lambda ds: list(fl.DataLoader(ds, 100, shuffle=True)),
    "buckets": lambda ds: list(fl.DataLoader(ds, 100, bucket_by="text")),
    "pack": lambda ds: list(ds.keep("ids").pack("ids", 8, split=True)),
    "pickle": lambda ds: list(pickle.loads(pickle.dumps(ds))),
}


@pytest.fixture(params=["one part", "several parts"])
def cached(request, tmp_path, monkeypatch):
    if request.param == "several parts":
        monkeypatch.setattr(stored, "PART_BYTES", 1)
    columns = {"x": np.arange(ROWS), "ids": [[n] * (1 + n % 3) for n in range(ROWS)], "text": ["mine"] * ROWS}
    return fl.as_dataset(columns).cache(tmp_path), max(tmp_path.glob("*/*.arrow"))


def cut(path):
    os.truncate(path, 0)


def overwrite(path):
    path.write_bytes(path.read_bytes().replace(b"mine", b"else"))
    os.utime(path, (1, 1))  # the clock may not have moved


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("damage", [cut, overwrite])
def test_a_damaged_part_is_refused(cached, damage, use):
    ds, part = cached
    damage(part)
    with pytest.raises(fl.DataError, match="damaged while it was in use"):
        USES[use](ds)


def test_a_stream_that_holds_rows_of_a_cut_part_gives_them_or_refuses(cached):
    ds, part = cached
    rows = (
        fl.concat([ds, fl.Stream.from_generator(lambda seed: ds[:0])]).filter(lambda row: row["x"] % 2).keep("x", "ids")
    )
    batches = iter(fl.DataLoader(rows.repeat(), 10, num_workers=0, shuffle=True, shuffle_buffer=2000, pad=0))
    next(batches)
    cut(part)
    with pytest.raises(fl.DataError, match="damaged while it was in use"):
        all(batch["ids"][:, 0].tolist() == batch["x"].tolist() for batch in batches)


@pytest.mark.parametrize("change", [lambda part: os.utime(part, (1, 1)), lambda part: shutil.rmtree(part.parent)])
def test_touching_or_deleting_a_mapped_cache_changes_no_row(cached, change):
    ds, part = cached
    change(part)
    assert ds.column("x").tolist() == list(range(ROWS))


def test_a_part_that_is_overwritten_while_a_task_pads_its_rows_is_refused(cached, monkeypatch):
    ds, part = cached
    pad = task.cut

    def overwritten_first(block, cuts, padding):
        if len(cuts) > 2:  # several batches, whose rows still point into the file
            for path in part.parent.glob("*.arrow"):
                with path.open("r+b") as file:
                    file.write(np.arange(path.stat().st_size // 8).tobytes())
                os.utime(path, (1, 1))
        return pad(block, cuts, padding)

    monkeypatch.setattr(task, "cut", overwritten_first)
    seen = []
    with pytest.raises(fl.DataError, match="damaged while it was in use"):
        seen.extend(n for batch in fl.DataLoader(ds, 10, pad=0, num_workers=0) for n in batch["ids"][:, 0])
    assert seen == list(range(len(seen)))
