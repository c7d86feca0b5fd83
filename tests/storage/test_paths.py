import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from feedline.errors import DataError
from feedline.storage import paths
from feedline.storage.file import File, content_digest, data_suffix
from feedline.storage.paths import find_files


@pytest.fixture(autouse=True)
def _tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = ["d/b.csv", "d/a.CSV.gz", "d/sub/c.csv", "[v1]/e.csv"]
    for name in [*data, "d/x.png", "d/README.txt", "d/.hidden.csv", "d/_SUCCESS"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def names(source, suffixes=()):
    return [Path(file.name).as_posix() for file in find_files(source, suffixes)]


def test_a_folder_gives_its_data_files_sorted():
    assert names("d", [".csv", ".txt"]) == ["d/a.CSV.gz", "d/b.csv", "d/sub/c.csv"]
    assert names(Path("d"), [".jsonl"]) == ["d/a.CSV.gz", "d/b.csv", "d/sub/c.csv", "d/x.png"]


def test_globs_are_sorted_and_lists_keep_their_order():
    assert names(["d/x.png", "d/**/*.csv"]) == ["d/x.png", "d/b.csv", "d/sub/c.csv"]
    assert names("d/[ab].*") == ["d/a.CSV.gz", "d/b.csv"]
    assert names("d/**").count("d/sub/c.csv") == 1


def test_a_glob_of_everything_leaves_out_the_notes_but_one_that_asks_for_them_does_not():
    Path("d/_DSC1.png").touch()
    assert names("d/*") == names("d/*.*") == ["d/_DSC1.png", "d/a.CSV.gz", "d/b.csv", "d/x.png"]
    assert names("d/*.txt") == names("d/READ*") == ["d/README.txt"]
    Path("LICENSE").touch()
    assert names("*", [".csv"]) == ["[v1]/e.csv", "d/a.CSV.gz", "d/b.csv", "d/sub/c.csv"]


def test_brackets_may_be_part_of_a_name():
    assert names("[v1]/e.csv") == names("[v1]/*.csv") == ["[v1]/e.csv"]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nothing.csv", FileNotFoundError, "No such file.*nothing.csv"),
        ("d/*.jsonl", FileNotFoundError, r"No file matches.*\*.jsonl"),
        ("empty", FileNotFoundError, "No data files"),
        ([], ValueError, "at least one"),
        ("", ValueError, "at least one"),
        ({"a": [1]}, TypeError, "as_dataset"),
        ([1], TypeError, "a path"),
        ("s3://user:secret@bucket/a.csv", ValueError, "^s3:// URLs(?!.*secret)"),
        (["http://user:secret@127.0.0.1/a.csv", 1], TypeError, "^(?!.*secret).*found int"),
    ],
)
def test_what_names_no_file_is_refused(source, error, message):
    Path("empty").mkdir()
    with pytest.raises(error, match=message):
        find_files(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("source", ["d/pipe.csv", "d/*.csv", "d"])
def test_a_pipe_is_refused_however_it_is_reached(source):
    os.mkfifo("d/pipe.csv")
    with pytest.raises(ValueError, match=r"pipe\.csv is a pipe"):
        find_files(source, [".csv"])


def test_a_file_is_found_after_the_working_folder_changes():
    file = File.at("d/b.csv")
    os.chdir("d")
    out = np.empty(4, np.uint8)
    file.read_ranges(np.array([4, 0]), np.array([3, 1]), out)
    assert out.tobytes() == b"csvd"
    with pytest.raises(DataError, match="changed"):
        file.read_ranges(np.array([6]), np.array([4]), out)


def test_the_digest_follows_the_content_and_not_the_path():
    Path("copy").write_text("d/b.csv")
    Path("other").write_text("d/B.csv")
    assert content_digest(find_files("d/b.csv")) == content_digest(find_files("copy"))
    assert content_digest(find_files("d/b.csv")) != content_digest(find_files("other"))


def test_the_suffix_of_the_compression_is_passed_over():
    assert [data_suffix(name) for name in ("A.CSV.GZ", "a.b.jsonl.zst", "a.gz")] == [".csv", ".jsonl", ""]


def test_a_glob_and_a_set_have_the_same_order_on_windows(monkeypatch):
    order = ["w/a-b/x.csv", "w/a/x.csv", "w/a1/x.csv", "w/aB/x.csv", "w/a_/x.csv"]
    for name in order:
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()
    assert names("w/*/x.csv") == names(set(order)) == order
    there = [name.replace("/", "\\") for name in order]
    monkeypatch.setattr(paths, "os", SimpleNamespace(**vars(os) | {"sep": "\\"}))
    monkeypatch.setattr(paths.glob, "glob", lambda pattern, recursive: there[::-1])
    assert paths.find_paths("w/*/x.csv") == paths.items_of(set(there)) == there
