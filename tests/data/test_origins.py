import json
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

import feedline as fl
from feedline.formats import decoded


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def documents(name, first, count=6):
    """Every token of a document is its number."""
    rows = [{"ids": [n] * (1 + n % 3)} for n in range(first, first + count)]
    fl.write(fl.as_dataset(rows), name)
    return name


def expected(number):
    """For `two_files`."""
    return (0, "a.jsonl", number + 1) if number < 100 else (1, "b.parquet", number - 100)


def two_files(opener=fl.read):
    return [opener(documents("a.jsonl", 0)), opener(documents("b.parquet", 100))]


def numbers_in(row):
    return list(dict.fromkeys(np.asarray(row).tolist()))


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(("suffix", "first"), [("jsonl", 1), ("jsonl.gz", 1), ("parquet", 0), ("tfrecord", 0)])
def test_a_row_of_a_file_gives_its_path_and_record(suffix, first, large, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0 if large else decoded.SMALL_BYTES)
    names = [documents(f"{name}.{suffix}", 0, 3) for name in "ab"]
    rows = fl.read(names)
    assert [rows.origin(i) for i in range(6)] == [[(0, name, first + n)] for name in names for n in range(3)]
    assert rows.origin(-1) == rows.cache().origin(5) == rows.cache("saved").origin(5)
    with pytest.raises(IndexError):
        rows.origin(6)


def test_a_line_counts_blank_lines_and_line_breaks_in_cells(tmp_path):
    (tmp_path / "a.csv").write_text('x,y\n1,"two\nlines"\n\n3,z\n')
    assert [fl.read("a.csv").cache().origin(i) for i in range(2)] == [[(0, "a.csv", 2)], [(0, "a.csv", 5)]]


def test_a_file_of_a_folder_has_no_record(tmp_path):
    for name in "neg/1.txt", "pos/2.txt":
        (tmp_path / "texts" / name).parent.mkdir(parents=True)
        (tmp_path / "texts" / name).write_text("words")
    rows = fl.read("texts", fl.TextFolder()).select([1, 0]).cache("saved")
    assert [rows.origin(i) for i in range(2)] == [[(0, "texts/pos/2.txt", None)], [(0, "texts/neg/1.txt", None)]]


CHAINS = {
    "select": lambda rows: rows.select([7, 2, 2, 11]),
    "split": lambda rows: rows.split([1, 1], seed=3)[1],
    "filter": lambda rows: rows.filter(lambda row: len(row["ids"]) > 1),
    "cache": lambda rows: rows[::-1].map(dict).cache(),
    "saved cache": lambda rows: rows[1:].map(dict).cache("saved", key="1")[::2],
    "pack": lambda rows: rows.pack("ids", 5, split=False),
    "cut": lambda rows: rows.pack("ids", 2, split=True),
    "cached pack": lambda rows: rows.cache().pack("ids", 5, split=False).cache("saved")[::-1].cache(),
    "pack of a pack": lambda rows: rows.pack("ids", 3, split=False).keep("ids").pack("ids", 7, split=False),
}


@pytest.mark.parametrize("join", [fl.concat, lambda parts: fl.mix(parts, [1, 1])], ids=["concat", "mix"])
@pytest.mark.parametrize("chain", CHAINS)
def test_origins_survive(chain, join):
    for rows in (built := CHAINS[chain](join(two_files()))), pickle.loads(pickle.dumps(built)):
        assert len(rows) > 2
        for i, row in enumerate(rows):
            assert rows.origin(i) == [expected(number) for number in numbers_in(row["ids"])]


def test_the_outermost_join_names_the_source():
    inner = fl.concat([fl.as_dataset([10]), fl.as_dataset([11, 12])])
    rows = fl.concat([fl.as_dataset([0, 1]), inner.cache(), inner])
    assert [rows.origin(i) for i in (1, 2, 4, 7)] == [[(0, None, 1)], [(1, None, 0)], [(1, None, 1)], [(2, None, 1)]]


def test_packed_and_plain_rows_can_be_joined():
    packed = fl.read(documents("a.jsonl", 0, 2)).pack("ids", 5, split=False).keep("ids")
    rows = fl.concat([packed, fl.read(documents("b.parquet", 100, 2))]).select([2, 0, 1]).cache()
    assert [sorted(rows.origin(i)) for i in range(3)] == [[expected(101)], [expected(0), expected(1)], [expected(100)]]


def test_a_mix_with_a_length_refuses_and_names_the_loader():
    mixed = fl.mix(two_files(), [1, 2], length=9)
    with pytest.raises(ValueError, match=r"loader\.origins"):
        mixed.map(dict).origin(0)
    part = mixed.split([2, 1])[0]
    assert [part.origin(i) for i in range(6)] == [[expected(row["ids"][0])] for row in part]


SOURCES = {
    "dataset": lambda: fl.concat(two_files()),
    "mix with a length": lambda: fl.mix(two_files(), [1, 2], length=9),
    "packed dataset": lambda: fl.concat(two_files()).pack("ids", 4, split=True),
    "stream": lambda: fl.concat(two_files(fl.stream)).map(dict),
    "mixed stream": lambda: fl.mix(two_files(fl.stream), [1, 2], length=9).filter(lambda row: row["ids"][0] != 2),
    "packed stream": lambda: fl.mix(two_files(fl.stream), [1, 1]).map(dict).pack("ids", 4, split=False),
}


@pytest.mark.parametrize("options", [{}, {"steps": 7}, {"shard": (1, 2), "fill_last": "real"}])
@pytest.mark.parametrize("source", SOURCES)
def test_a_loader_gives_the_origins_of_any_step_without_moving(source, options):
    loader = fl.DataLoader(SOURCES[source](), 2, shuffle=True, shuffle_buffer=2, **options)
    for epoch in range(2):
        ahead = loader.origins(1, epoch + 1)
        for step, batch in enumerate(loader):
            wanted = [[expected(number) for number in numbers_in(row)] for row in batch["ids"]]
            assert loader.origins(step) == wanted
            assert (loader.epoch, loader.step) == (epoch, step + 1)
        assert loader.origins(1) == ahead
        with pytest.raises(IndexError, match=f"no step {step + 1} in an epoch of {step + 1}"):
            loader.origins(step + 1, epoch)


def test_a_loader_gives_no_origin_for_a_row_that_it_skips():
    loader = fl.DataLoader({"x": [1, None, 3, None]}, 3, on_error="skip")
    assert (loader.origins(0), loader.origins(1)) == ([[(0, None, 0)], [(0, None, 2)]], [])
    assert not loader.skipped


def refuse_fours(row):
    if 4 in row["ids"]:
        raise fl.DataError("a four")
    return row


@pytest.mark.parametrize("folder", [None, "saved"])
def test_an_error_keeps_its_file_and_line_through_a_cache(folder):
    rows = fl.read(documents("a.jsonl", 0))[2:].cache(folder)
    with pytest.raises(fl.DataError, match=r"^a\.jsonl, line 5: a four"):
        list(fl.DataLoader(rows.map(refuse_fours), 2))
    with pytest.raises(fl.DataError, match=r"^a\.jsonl, line 3, column \"ids\": this document has 3 tokens"):
        rows.pack("ids", 2, split=False)
    with pytest.raises(ZeroDivisionError) as caught:
        rows.map(lambda row: 1 // 0)[1]
    assert caught.value.__notes__ == ["Raised on row 1 (a.jsonl, line 4)."]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "executor": "processes"}])
@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_an_error_in_a_packed_row_names_its_documents(opener, options):
    packed = opener(documents("a.jsonl", 0)).pack("ids", 3, split=True)
    with pytest.raises(fl.DataError) as caught:
        list(fl.DataLoader(packed.map(refuse_fours), 2, **options))
    assert str(caught.value) == "a.jsonl, line 4 (packed with a.jsonl, line 5): a four"
    with pytest.raises(ZeroDivisionError) as caught:
        list(fl.DataLoader(packed.map(lambda row: 1 // 0), 2, **options))
    assert "Raised on row 0 (packed from a.jsonl, line 1; a.jsonl, line 2)." in caught.value.__notes__


def test_a_damaged_file_of_origins_is_built_again(tmp_path):
    rows = fl.read(documents("a.jsonl", 0))[::-1]
    rows.cache("saved")
    for name in "origin-runs.npy", "origin-sites.json":
        (file,) = tmp_path.glob(f"saved/*/{name}")
        file.write_bytes(file.read_bytes()[:-4])
        assert rows.cache("saved").origin(0) == [(0, "a.jsonl", 6)]


def test_a_saved_cache_needs_neither_its_source_nor_its_folder_to_name_a_row(tmp_path):
    cached = fl.read(documents("a.jsonl", 0)).cache("saved")
    (tmp_path / "a.jsonl").unlink()
    assert pickle.loads(pickle.dumps(cached)).origin(2) == [(0, "a.jsonl", 3)]
    (folder,) = (path.parent for path in tmp_path.glob("saved/*/manifest.json"))
    assert json.loads((folder / "manifest.json").read_text())["version"] == 2
    shutil.rmtree(folder)
    assert cached.origin(2) == [(0, str(folder), 2)]


def test_the_origins_of_rows_in_order_take_no_memory_for_each():
    rows = fl.as_dataset(np.zeros(2_000_000, np.int8))
    rows[:10].cache()
    tracemalloc.start()
    cached = rows.cache()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3 * len(cached)
    assert cached.origin(-1) == [(0, None, 1_999_999)]
