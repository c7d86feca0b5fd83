"""`write` with `shard_by="files"`, into a store."""

import os
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest

import feedline as fl


@pytest.fixture(params=["s3", "file"])
def target(request, tmp_path):
    """A bucket, and a file system with real folders."""
    if request.param == "s3":
        return request.getfixturevalue("s3")
    for name in "in", "out":
        (tmp_path / name).mkdir()
    return SimpleNamespace(url=f"file://{tmp_path.as_posix()}", options={}, system=fsspec.filesystem("file"))


def test_shards_appear_together_and_a_restart_keeps_the_finished_ones(target):
    def write(run, **workers):
        def noted(row):
            if row["n"] == 25 and run == 1:
                raise ConnectionError
            return {"input_ids": [row["n"], run]}

        rows = fl.stream(f"{target.url}/in", storage_options=target.options).map(noted)
        options = {"shards": 3, "shard_by": "files", "key": "1", "storage_options": target.options}
        return fl.write(rows, f"{target.url}/out/a.bin", **options, **workers)

    def names():
        return sorted(Path(path).name for path in target.system.ls(f"{target.url}/out", detail=False))

    fl.write({"n": [10, 11, 12, 13, 24, 25]}, f"{target.url}/in/a.jsonl", shards=3, storage_options=target.options)
    with pytest.raises(ConnectionError):
        write(1, num_workers=0)
    assert [name[0] for name in names()] == ["."]
    paths = write(2, num_workers=2)
    assert names() == [Path(path).name for path in paths]
    assert not list(Path(os.environ["FEEDLINE_CACHE"]).iterdir())
    written = fl.read(paths, storage_options=target.options).column("input_ids").tolist()
    assert written == [[10, 1], [11, 1], [12, 1], [13, 1], [24, 2], [25, 2]]


def test_a_store_that_workers_cannot_see_is_an_error_and_no_empty_result():
    rows = fl.as_dataset({"n": [1, 2]})
    with pytest.raises((FileNotFoundError, fl.FeedlineError)):
        fl.write(rows, "memory://unseen/a.jsonl", shards=2, shard_by="files", executor="processes", num_workers=2)
    assert not fsspec.filesystem("memory").find("unseen")
