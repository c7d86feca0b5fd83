"""`feedline index`, its manifest, and counting without one."""

import gzip
import json
import os
import pickle
import re
import shlex
import shutil
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner

import feedline as fl
from feedline.cli.main import feedline
from feedline.formats.pieces import counting, cutter
from tests.formats.pieces.cutting import KINDS, csv, jsonl, parquet, plain, rows_of, saved

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("small")]
SCANS = "whole epochs with shard_by"


@pytest.fixture(autouse=True)
def _in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def index(*arguments, status=0):
    result = CliRunner().invoke(feedline, ["index", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def counted(*arguments, **options):
    return fl.stream(*arguments, **options)._pieces(True, None)


def follow(message, source="data"):
    """Run the command that a message advises."""
    words = shlex.split(re.search(r"feedline index (.*?)( \(SOURCE.*)?$", str(message))[1])
    index(*(source if word == "SOURCE" else word for word in words))


def no_scan(monkeypatch):
    monkeypatch.setattr(counting, "scanned", None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_manifest_gives_the_pieces_of_a_scan_also_for_a_copy(monkeypatch, kind):
    format = KINDS[kind][1]
    stream = saved(Path("data"), kind, [40, 0, 9])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", SCANS)
        scanned = stream._pieces(True, None)
    with pytest.raises(FileNotFoundError) as absent:
        counted("data", format, index="data/_feedline")
    follow(absent.value.__notes__[0])
    shutil.copytree("data", "copy", copy_function=shutil.copy)
    no_scan(monkeypatch)
    listed = counted("copy", format)
    assert (listed.digest, listed.counts.tolist()) == (scanned.digest, scanned.counts.tolist())
    assert rows_of(listed) == plain(fl.stream("copy/*", format)) == plain(stream)


def test_the_command_reports_what_it_wrote():
    saved(Path("data"), "a.parquet", [14, 7])
    report = json.loads(index("data", "--json"))
    assert report == {"rows": 21, "pieces": 3, "files": 2, "manifest": str(Path("data/_feedline").absolute())}
    assert index("data").endswith("_feedline: 21 rows in 3 pieces of 2 files.\n")


def test_without_one_a_cache_folder_scans_once_and_names_the_command(monkeypatch):
    Path("a b.csv").write_bytes(b"title\n" + csv(range(50)).replace(b",", b"\t"))
    format = fl.CSV(delimiter="\t", skip_rows=1, header=True)
    with pytest.warns(UserWarning, match=SCANS) as caught:
        first = counted("a b.csv", format)
    with monkeypatch.context() as patch:
        no_scan(patch)
        assert counted("a b.csv", format).digest == first.digest
    assert "Freed" in CliRunner().invoke(feedline, ["cache", "--clear"]).output
    assert not list(Path(os.environ["FEEDLINE_CACHE"]).glob("*.pieces"))
    follow(caught[0].message)
    no_scan(monkeypatch)
    assert counted("a b.csv", format).digest == first.digest


def test_footers_need_no_manifest_unless_they_are_very_many(monkeypatch):
    saved(Path("data"), "a.parquet", [5] * 4)
    assert counted("data").counts.sum() == 20
    assert not list(Path(os.environ["FEEDLINE_CACHE"]).iterdir())
    monkeypatch.setattr(cutter, "FEW_FILES", 2)
    monkeypatch.setattr(counting, "MANY_FOOTERS", 3)
    with pytest.warns(UserWarning, match="every footer once"):
        assert counted("data").counts.sum() == 20


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda: Path("data/new.jsonl").write_bytes(jsonl([1])), 'it does not list "new.jsonl"'),
        (lambda: Path("data/001-plain.jsonl").unlink(), 'it lists "001-plain.jsonl", which the stream does not have'),
        (lambda: Path("data/001-plain.jsonl").write_bytes(jsonl([1])), r'"001-plain.jsonl" had [\d,]+ bytes, and now'),
    ],
)
def test_other_files_make_it_stale(change, why):
    saved(Path("data"), "plain.jsonl", [20, 20, 20])
    index("data")
    change()
    with pytest.raises(fl.DataError, match=f"_feedline: this manifest is stale: {why}") as caught:
        counted("data")
    assert rows_of(fl.stream("data")._pieces(False, None)) == plain(fl.stream("data"))  # which read no manifest
    with pytest.raises(fl.DataError, match="stale"):
        fl.stream("data", index="data/_feedline")._pieces(False, None)
    follow(caught.value)
    assert rows_of(counted("data")) == plain(fl.stream("data"))


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.txt", b"aaaaa\n" * 200, b"aaaaa\n" * 190 + b"aa\naa\n" * 10),
        ("a.txt", b"aaaaa\n" * 200, b"aaaaa\n" * 198 + b"aaaaaaaaaaa\n"),
        ("a.txt", b"aaaaa\n" * 200, b"aaaa\n" + b"aaaaa\n" * 198 + b"aaaaaa\n"),
        ("a.txt", b"\n" * 9, b"a" * 9),
        ("a.parquet", parquet(range(10, 17)), parquet([*range(10, 16), 39])),
    ],
    ids=["more rows", "fewer rows", "moved ends", "one row", "footer"],
)
def test_a_file_that_changed_within_its_size_is_refused_when_it_is_read(name, before, after):
    assert len(before) == len(after)
    Path(name).write_bytes(before)
    index(name)
    Path(name).write_bytes(after)
    pieces = counted(name)
    with pytest.raises(fl.DataError, match=f'stale: "{name}" has other rows than were counted'):
        rows_of(pieces)


def test_options_that_move_records_make_it_stale_and_those_of_columns_do_not():
    saved(Path("data"), "quoted.csv", [20])
    index("data")
    assert rows_of(counted("data", fl.CSV({"n": float}, columns=["n"]))) == [{"n": float(n)} for n in range(20)]
    with pytest.raises(fl.DataError, match=r"written for CSV\(\), but the stream reads CSV\(header=False\)") as caught:
        counted("data", fl.CSV(header=False))
    follow(caught.value)
    assert counted("data", fl.CSV({"column_1": str}, header=False)).counts.sum() == 21


def test_it_serves_its_files_in_any_order_and_no_others_in_their_folder(monkeypatch):
    saved(Path("data"), "plain.jsonl", [20, 30, 40])
    first, second, third = sorted(Path("data").iterdir())
    index(first, second)
    for others in third, first:
        with pytest.warns(UserWarning, match=SCANS):
            assert rows_of(counted(others)) == plain(fl.stream(others))
    no_scan(monkeypatch)
    assert rows_of(counted([second, first])) == plain(fl.stream([second, first]))


def test_index_names_one_elsewhere_and_survives_a_pickle(monkeypatch):
    rows = plain(saved(Path("data"), "plain.jsonl", [20, 30]))
    index("data", "--output", "counts/data.manifest")
    stream = pickle.loads(pickle.dumps(fl.stream(Path("data").absolute(), index=Path("counts/data.manifest"))))
    no_scan(monkeypatch)
    monkeypatch.chdir("data")
    assert rows_of(stream._pieces(True, None)) == rows
    with pytest.raises(TypeError, match="index must be the path or URL"):
        fl.stream(".", index=True)


def test_the_command_replaces_only_a_manifest_and_writes_none_that_would_be_data():
    saved(Path("data"), "plain.jsonl", [5])
    Path("notes").write_text("mine")
    assert "is no manifest" in index("data", "--output", "notes", status=1)
    assert Path("notes").read_text() == "mine"
    assert "taken for data" in index("data", "--output", "data/index.json", status=2)
    for _ in range(2):
        index("data", "--output", "data/_counts")


def test_folders_and_readers_of_nameless_functions_have_no_manifest():
    Path("data/a").mkdir(parents=True)
    Path("data/a/1.txt").write_text("one")
    assert "needs no manifest" in index("data", "--format", "TextFolder", status=2)
    with pytest.raises(ValueError, match="Leave index out"):
        fl.stream("data", fl.TextFolder(), index="manifest")
    index("data")
    own = fl.Reader(lambda file: [{"text": list(file.read().decode())}])
    assert counted("data", own).counts.tolist() == [3]
    with pytest.raises(ValueError, match="Leave index out"):
        counted("data", own, index="data/a/_feedline")


def test_a_newer_or_damaged_one_is_refused():
    saved(Path("data"), "plain.jsonl", [20])
    index("data")
    data = (path := Path("data/_feedline")).read_bytes()
    fields = json.loads(gzip.decompress(data))
    path.write_bytes(gzip.compress(json.dumps({"kind": fields["kind"], "version": 2}).encode()))
    with pytest.raises(fl.DataError, match="version 2, from a newer release"):
        counted("data")
    wrong = [fields | {"names": []}, fields | {"pieces": {**fields["pieces"], "rows": [1]}}, [], {"kind": "other"}]
    for content in (
        b"",
        b"text",
        data[:-1],
        data[:-9] + b"x" + data[-8:],
        *(gzip.compress(json.dumps(w).encode()) for w in wrong),
    ):
        path.write_bytes(content)
        with pytest.raises(fl.DataError, match="no manifest of feedline's, or a damaged one"):
            counted("data")


def test_planning_touches_no_file_but_those_of_the_sample(monkeypatch):
    saved(Path("data"), "a.parquet", [3] * 40)
    index("data")
    stream = fl.stream("data")
    for file in stream._files[1:]:
        Path(file.path).unlink()
    assert stream._pieces(True, None).counts.sum() == 120
    assert stream._pieces(False, None).sizes.sum() == sum(file.size for file in stream._files)


@pytest.mark.parametrize("order", [("train", "test", "train"), ("test", "train", "train")])
def test_each_split_in_a_folder_keeps_its_own(monkeypatch, order):
    fl.write({"n": range(5)}, "data/train.jsonl")
    fl.write({"n": range(3)}, "data/test.jsonl")
    for split in order:
        index("data", "--split", split)
    own = {"train": "_feedline-b83681cc4d5e", "test": "_feedline-bad018d51de6"}[order[1]]  # users keep these names
    assert sorted(path.name for path in Path("data").glob("_*")) == ["_feedline", own]
    Path("data/test.jsonl").write_text('{"n": 0}\n')
    with pytest.raises(fl.DataError, match="stale"):
        counted("data", split="test")
    index("data", "--split", "test")
    no_scan(monkeypatch)
    assert [counted("data", split=split).counts.sum() for split in ("train", "test")] == [5, 1]


def test_the_command_that_is_advised_for_a_zip_works(monkeypatch):
    fl.write({"n": range(5)}, "data/a.jsonl")
    shutil.make_archive("data", "zip", "data")
    with pytest.warns(UserWarning, match=SCANS) as caught:
        counted("data.zip")
    command, name = re.fullmatch(r'(.*) \(then give stream index="(.*)"\)', str(caught[0].message)).groups()
    follow(command)
    no_scan(monkeypatch)
    assert counted("data.zip", index=name).counts.sum() == 5
