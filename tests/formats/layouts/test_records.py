import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl


def saved(folder, **shards):
    state = json.dumps({"_data_files": [{"filename": f"{name}.arrow"} for name in shards]})
    files = {"state.json": state, "dataset_info.json": "{}", **{f"{name}.arrow": rows for name, rows in shards.items()}}
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("format", [None, fl.Arrow()])
def test_a_saved_folder_has_the_files_that_its_state_lists_in_that_order(format, put, numbers):
    put(saved(".", b=[1], a=[2]) | {"stale.arrow": [9], "extra.csv": [9]} | saved("tokenized", a=[9]))
    assert numbers("d", format) == [1, 2]


def test_a_saved_folder_that_lacks_a_shard_is_refused(put, numbers):
    files = saved(".", a=[1], b=[2])
    del files["./b.arrow"]
    with pytest.raises(fl.DataError, match=r'state.json: it lists "b.arrow", which is not there'):
        numbers(put(files))


def test_a_saved_dict_has_the_splits_that_it_lists(put, numbers):
    put({"dataset_dict.json": '{"splits": ["train", "train_hard", "en"]}'})
    put(saved("train", a=[1]) | saved("train_hard", a=[2]) | saved("en", a=[3]) | saved("test", a=[9]))
    assert [numbers("d", split=name) for name in ("train", "train_hard", "en")] == [[1], [2], [3]]
    with pytest.raises(fl.DataError, match=r"Its splits are \['en', 'train', 'train_hard'\]"):
        numbers("d", split="test")
    with pytest.warns(UserWarning, match="are read as one"):
        assert numbers("d") == [3, 1, 2]


def test_another_programs_state_is_no_record(put, numbers):
    assert numbers(put({"state.json": "[not JSON", "a.arrow": [1]})) == [1]


def commit(version, **actions):
    lines = [
        json.dumps({kind: one if isinstance(one, dict) else {"path": one}}) for kind in actions for one in actions[kind]
    ]
    return {f"_delta_log/{version:020}.json": "\n".join(lines)}


DELTA = {"a b.parquet": [1], "c.parquet": [2], **commit(0, add=["a%20b.parquet"])}


@pytest.mark.parametrize(
    "later",
    [
        commit(1, add=["c.parquet"], remove=["a%20b.parquet"]),
        commit(1, add=["c.parquet", {"path": "a%20b.parquet", "deletionVector": {"cardinality": 1}}]),
        {},
    ],
    ids=["removed", "marked", "uncommitted"],
)
def test_a_delta_table_whose_files_are_not_its_rows_is_refused(later, put, numbers):
    put(DELTA | later, "lake/table")
    for root in "lake", "lake/table":
        with pytest.raises(fl.DataError, match=r"table: it is a Delta table.*DeltaTable"):
            numbers(root, fl.Parquet())


def test_a_glob_of_such_a_table_gets_a_warning(put, numbers):
    put(DELTA | commit(1, add=["c.parquet"], remove=["a%20b.parquet"]))
    with pytest.warns(UserWarning, match=r'a Delta table, and its log has removed or never added "a b.parquet"'):
        assert numbers("d/*.parquet") == [1, 2]
    assert numbers("d/c*.parquet") == [2]


def test_a_removal_that_only_a_checkpoint_records_counts(put, numbers):
    put({"a.parquet": [1], "c.parquet": [2], **commit(11, add=[])})
    actions = pa.table({"add": [{"path": "c.parquet"}, None], "remove": [None, {"path": "a.parquet"}]})
    pq.write_table(actions, f"d/_delta_log/{10:020}.checkpoint.parquet")
    with pytest.raises(fl.DataError, match=r'has removed or never added "a.parquet"'):
        numbers("d")


def test_a_delta_table_whose_removed_files_are_gone_is_read_with_a_warning(put, numbers):
    put(DELTA | commit(1, add=["c.parquet", "old.parquet"]) | commit(2, remove=["old.parquet"]))
    with pytest.warns(UserWarning, match="is a Delta table, and is read as plain files"):
        assert numbers("d") == [1, 2]


def iceberg(version, **summary):
    summary = {name.replace("_", "-"): value for name, value in summary.items()}
    about = {"format-version": 2, "current-snapshot-id": 5, "snapshots": [{"snapshot-id": 5, "summary": summary}]}
    return {f"metadata/v{version}.metadata.json": json.dumps(about), "data/a.parquet": [1], "data/b.parquet": [2]}


@pytest.mark.parametrize("summary", [{"total_data_files": "1"}, {"total_delete_files": "1"}, {"operation": "delete"}])
def test_an_iceberg_table_is_judged_by_its_newest_metadata(summary, put, numbers):
    put(iceberg(9, operation="append", total_data_files="2"))
    with pytest.warns(UserWarning, match="is an Iceberg table, and is read as plain files"):
        assert numbers("d") == [1, 2]
    with pytest.raises(fl.DataError, match=r"it is an Iceberg table.*v10.metadata.json"):
        numbers(put(iceberg(10, **summary)))
