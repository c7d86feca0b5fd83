"""Published layouts in each kind of store."""

import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.storage.remote.drivers.generic import Driver

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=[fl.read, fl.stream])
def rows(request, store):
    return lambda path, *format, **options: list(
        request.param(f"{store.url}/{path}", *format, storage_options=store.options, **options)
    )


def parquet(n):
    pq.write_table(pa.table({"n": [n]}), data := io.BytesIO())
    return data.getvalue()


def test_splits_and_ranges(store, rows):
    for name in "train-08", "train-09", "train-10", "dev-00":
        store.put(f"d/{name}.jsonl", json.dumps({"name": name}).encode())
    store.put("d/dataset_info.json", b"{}")
    assert rows("d", split="validation") == [{"name": "dev-00"}]
    assert rows("d/train-{10..09}.jsonl") == [{"name": "train-10"}, {"name": "train-09"}]
    with pytest.raises(FileNotFoundError, match="train-11"):
        rows("d/train-{09..11}.jsonl")


def test_a_zip(store, rows):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train.parquet", parquet(1))
        archive.writestr("test.parquet", parquet(2))
        for name in "cat", "dog":
            archive.writestr(f"pictures/{name}/1.png", name)
    store.put("a.zip", data.getvalue())
    assert rows("a.zip", fl.Parquet(), split="test") == rows("a.zip/test.parquet") == [{"n": 2}]
    assert rows("a.zip/pictures") == [{"image": b"cat", "label": 0}, {"image": b"dog", "label": 1}]


def test_partitions_and_a_delta_log(store, rows):
    store.put("d/city=a%2Fb/0.parquet", parquet(1))
    store.put("d/city=c/0.parquet", parquet(2))
    assert rows("d", fl.Parquet(partitions=True)) == [{"n": 1, "city": "a/b"}, {"n": 2, "city": "c"}]
    store.put(f"d/_delta_log/{0:020}.json", b'{"remove": {"path": "city=c/0.parquet"}}')
    with pytest.raises(fl.DataError, match="it is a Delta table"):
        rows("d")


@pytest.mark.parametrize("path", ["d", "d/*.jsonl", "d/train-{000..039}.jsonl"])
def test_listing_makes_no_request_for_each_file(path, s3, monkeypatch):
    for number in range(40):
        s3.put(f"d/train-{number:03}.jsonl", b"{}")
    asked, connect = [], Driver.__init__
    monkeypatch.setattr(
        Driver, "__init__", lambda self, address, stop: asked.append(address) or connect(self, address, stop)
    )
    assert len(fl.stream(f"{s3.url}/{path}", split="train", storage_options=s3.options)._files) == 40
    assert 0 < len(asked) < 8
