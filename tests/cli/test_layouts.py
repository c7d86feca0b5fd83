import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("always::UserWarning")


def test_a_split_of_a_zip_with_its_partitions(run):
    for split, n in ("train", 1), ("test", 3):
        pq.write_to_dataset(pa.table({"n": [n, n + 1], "year": [2023, 2024]}), f"d/{split}", partition_cols=["year"])
    shutil.make_archive("a", "zip", "d")
    warned = run("head", "a.zip").stderr
    assert (warned.count("--split"), warned.count("--partitions")) == (1, 1)
    assert "Warning" not in run("convert", "a.zip", "b.jsonl", "--split", "test", "--partitions").stderr
    assert list(fl.read("b.jsonl")) == [{"n": 3, "year": 2023}, {"n": 4, "year": 2024}]


def test_inspect_leaves_a_label_without_a_class_a_number(report):
    fl.write(fl.as_dataset({"y": ["a", "b"]}).encode_labels("y").map(lambda row: {"y": row["y"] - 1}), "a.parquet")
    assert report("inspect", "a.parquet")["columns"]["y"]["labels"] == {"-1": 1, "a": 1}


@pytest.mark.parametrize("root", ["d", "a.zip"])
def test_each_split_of_a_root_is_indexed(root, run, recwarn):
    Path("d").mkdir()
    for split, count in ("train", 3), ("test", 2):
        Path(f"d/{split}.jsonl").write_text('{"n": 1}\n' * count)
    shutil.make_archive("a", "zip", "d")
    for split, count in ("train", 3), ("test", 2):
        run("index", root, "--split", split, "--output", f"_{split}")
        assert len(fl.DataLoader(fl.stream(root, split=split, index=f"_{split}"), 1, shard_by="files")) == count
    assert not list(recwarn)
