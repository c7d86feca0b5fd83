"""Parquet and Arrow as Spark, pandas and Hugging Face write them."""

import json
import pickle
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NEAR, FAR, OLD = datetime(2024, 1, 2, 3, 4, 5, 6), datetime(9999, 12, 31), datetime(1, 1, 1)
FEATURES = {
    "label": {"names": ["neg", "pos"], "_type": "ClassLabel"},
    "tags": {"feature": {"names": ["O", "B"], "_type": "ClassLabel"}, "_type": "List"},
    "image": {"_type": "Image"},
    "sound": {"sampling_rate": 16000, "_type": "Audio"},
    "frames": {"shape": [None, 2], "dtype": "float32", "_type": "Array2D"},
    "calls": {"feature": {"_type": "Json"}, "_type": "List"},
}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spark(path, **columns):
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=2)
    return path


def test_only_int96_columns_that_need_it_are_read_in_microseconds(source):
    spark("0.parquet", a=[NEAR] * 3, b=[NEAR] * 3, c=[[NEAR]] * 3)
    spark("1.parquet", a=[NEAR] * 3, b=[None, OLD, FAR], c=[[], None, [NEAR, FAR]])
    rows = source("*.parquet")
    (batch,) = fl.DataLoader(rows.keep("a", "b"), 6)
    assert (batch["a"].dtype, batch["b"].dtype) == ("datetime64[ns]", "datetime64[us]")
    assert batch["b"].tolist() == [NEAR, NEAR, NEAR, None, OLD, FAR]
    assert list(list(rows)[-1]["c"]) == [NEAR, FAR]


def test_a_stream_refuses_a_later_time_that_its_type_cannot_hold():
    spark("0.parquet", at=[NEAR])
    paths = ["0.parquet"] * 64 + [spark("1.parquet", at=[FAR])]
    with pytest.raises(fl.DataError, match=r'1.parquet, column "at": the time 9999-12-31.*Use fl.read'):
        list(fl.stream(paths))
    assert fl.read(paths).column("at")[-1] == np.datetime64(FAR)


def test_ranks_that_read_their_own_pieces_get_the_same_times_and_pass_over_empty_shards():
    pq.write_table(pa.table({}), "0.parquet")
    spark("1.parquet", at=[NEAR, NEAR, OLD, FAR])
    assert [batch["at"].tolist() for batch in fl.DataLoader(fl.stream("*.parquet"), 4, shard_by="files")] == [
        [NEAR, NEAR, OLD, FAR]
    ]


def test_nanoseconds_are_kept_or_else_cut_off_aloud():
    fine = spark("0.parquet", at=pa.array([1001], pa.timestamp("ns")))
    assert fl.read(fine).column("at").astype("int64").tolist() == [1001]
    with pytest.warns(UserWarning, match="nanoseconds are cut off"):
        fl.read([fine, spark("1.parquet", at=[FAR])])


@pytest.mark.parametrize("empty", [{}, {"text": pa.array([], pa.float64())}, {"other": pa.array([], pa.int8())}])
@pytest.mark.parametrize("place", range(3))
def test_a_shard_without_rows_may_have_any_columns(empty, place, rows):
    for number in range(3):
        pq.write_table(pa.table(empty if number == place else {"text": [str(number)]}), f"{number}.parquet")
    assert rows("*.parquet") == [{"text": str(number)} for number in range(3) if number != place]


def hub(path, **changed):
    files = pa.array([{"bytes": b"a", "path": None}, {"bytes": None, "path": "b.png"}])
    calls = pa.ListArray.from_arrays([0, 1, 1], pa.array(['{"a": [1]}'], pa.json_()))
    frames = pa.array([[[1, 2]], [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.float32())))
    columns = {
        "label": [1, -1],
        "tags": [[0], [1, 0]],
        "image": files,
        "sound": files,
        "frames": frames,
        "calls": calls,
    }
    metadata = {"huggingface": json.dumps({"info": {"features": FEATURES | changed}})}
    pq.write_table(pa.table(columns, metadata=metadata), path)
    return path


def written_features(path):
    schema = pq.read_schema(path) if path.endswith(".parquet") else pa.ipc.open_file(path).schema
    return json.loads(schema.metadata[b"huggingface"])["info"]["features"] if schema.metadata else {}


def test_labels_keep_their_numbers_and_gain_their_names(source):
    rows = source(hub("a.parquet"))
    assert rows.classes == pickle.loads(pickle.dumps(rows)).classes == {"label": ["neg", "pos"], "tags": ["O", "B"]}
    assert rows.keep("label").rename({"label": "y"}).classes == {"y": ["neg", "pos"]}
    assert source("a.parquet", fl.Parquet(["tags"])).classes == {"tags": ["O", "B"]}
    first, second = rows
    assert (first["label"], second["label"], first["image"]) == (1, -1, {"bytes": b"a", "path": None})
    assert first["calls"] == [{"a": [1]}]


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_write_keeps_the_types(suffix, source, plain):
    rows = source(hub("a.parquet"))
    (path,) = fl.write(rows, f"b{suffix}")
    assert (written_features(path), plain(fl.read(path))) == (FEATURES, plain(rows))


def test_write_gives_up_a_type_that_the_values_no_longer_have():
    rows = fl.read(hub("a.parquet")).cache().cast({"label": "float32", "frames": "float64"})
    rows = rows.keep("label", "tags", "image", "frames").map(lambda row: row | {"image": b""})
    assert written_features(*fl.write(rows.rename({"tags": "y"}), "b.parquet")) == {"y": FEATURES["tags"]}


def test_encoded_labels_are_written_with_their_names():
    rows = fl.as_dataset({"y": ["b", "a"], "tags": [["x"], ["y", "x"]]}).encode_labels("y").encode_labels("tags")
    assert fl.read(fl.write(rows, "a.parquet")).classes == {"y": ["a", "b"], "tags": ["x", "y"]}


def test_labels_that_files_number_differently_are_joined_with_a_warning(source):
    paths = [hub("a.parquet"), hub("b.parquet", label={"names": ["pos", "neg"], "_type": "ClassLabel"})]
    with pytest.warns(UserWarning, match='b.parquet numbers the labels of "label"'):
        assert len(list(source(paths))) == 4
    with pytest.warns(UserWarning, match="joined as plain numbers"):
        assert list(fl.concat([source(path) for path in paths]).classes) == ["tags"]


@pytest.mark.parametrize(
    "metadata", ["{", "[]", '{"info": {"features": {"text": {"_type": "ClassLabel", "names": ["a"]}}}}']
)
def test_metadata_that_is_damaged_or_stale_is_passed_over(metadata, source):
    pq.write_table(pa.table({"text": ["x"]}, metadata={"huggingface": metadata}), "a.parquet")
    assert (source("a.parquet").classes, list(source("a.parquet"))) == ({}, [{"text": "x"}])
