import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl

TABLE = pa.table({"n": [0, 1, 2, 3], "year": [2023, 2023, 2024, None], "city": ["a/b c", "é=%", "007", "x"]})


@pytest.fixture
def table():
    pq.write_to_dataset(TABLE, "lr=0.1/d", partition_cols=["year", "city"])
    return "lr=0.1/d"


def by_n(rows):
    return sorted(rows, key=lambda row: row["n"])


@pytest.mark.parametrize("end", ["", "/**/*.parquet", "/*/*/*.parquet"])
def test_the_folders_below_the_root_become_columns(end, table, rows):
    assert by_n(rows(table + end, fl.Parquet(partitions=True))) == TABLE.to_pylist()


def test_columns_may_name_them(table, rows):
    assert by_n(rows(table, fl.Parquet(["city", "n"]))) == TABLE.select(["city", "n"]).to_pylist()
    assert rows(f"{table}/year=2023", fl.Parquet(["year"])) == [{"year": 2023}] * 2


def test_numbers_that_are_not_plain_stay_text_unless_a_type_is_given(table, rows):
    assert rows(f"{table}/year=2024", fl.Parquet(partitions=True)) == [{"n": 2, "city": "007"}]
    assert rows(f"{table}/year=2024", fl.Parquet(partitions={"year": str, "city": int})) == [
        {"n": 2, "year": "2024", "city": 7}
    ]
    with pytest.raises(fl.DataError, match=r'column "city": expected an integer'):
        rows(table, fl.Parquet(partitions={"city": int}))


def test_a_file_that_is_named_has_the_folders_straight_above_it(table, rows, tmp_path):
    (file,) = tmp_path.glob(f"{table}/year=2024/*/*")
    assert rows(file, fl.Parquet(partitions=True)) == [{"n": 2, "year": 2024, "city": "007"}]


def test_losing_them_gets_a_warning(table, rows):
    with pytest.warns(UserWarning, match=r"\['year', 'city'\] are in folders' names.*partitions=True.*columns="):
        assert by_n(rows(table)) == TABLE.select(["n"]).to_pylist()
    assert len(rows(table, fl.Parquet(["n"]))) == 4
    assert rows(f"{table}/year=2024") == [{"n": 2}]


def test_so_does_losing_those_of_another_format(put, numbers):
    with pytest.warns(UserWarning, match=r"\['day'\] are in folders' names.*concat"):
        assert numbers(put({"day=1/a.csv": [1], "day=2/a.csv": [2]})) == [1, 2]


def test_files_that_hold_the_column_themselves_keep_their_values(put, rows):
    put({"n=01/a.parquet": [1], "n=02/a.parquet": [2]})
    assert rows("d") == rows("d", fl.Parquet(partitions=True)) == rows("d", fl.Parquet(["n"])) == [{"n": 1}, {"n": 2}]


def test_a_stream_that_uses_only_a_partition_has_every_row_and_pickles(table):
    rows = pickle.loads(pickle.dumps(fl.stream(table, fl.Parquet(partitions=True)).keep("city")))
    assert sorted(row["city"] for row in rows) == sorted(TABLE["city"].to_pylist())


def test_they_are_asked_for_rightly_and_only_when_reading():
    with pytest.raises(TypeError, match="name them in columns="):
        fl.Parquet(partitions=["year"])
    with pytest.raises(ValueError, match="partitions= is for reading"):
        fl.write({"n": [1]}, "a.parquet", fl.Parquet(partitions=True))
