"""Every real file, through `inspect` and `verify`."""

import json

import pytest

OPTIONS = {"sms_spam_latin1.csv": ["--encoding", "latin-1"], "en_ewt-ud-dev.conllu": ["--format", "lines"]}
SKIPPED = {"expected.json", "SOURCES.md", "not_json_python_repr.jsonl"}


def check(report, path, *options):
    rows = report("inspect", path, *options)["rows"]
    assert report("verify", path, *options) == {"rows": rows, "errors": []}
    assert report("head", path, *options, "-n", 1)
    return rows


@pytest.mark.parametrize(
    "folder", ["conll", "megatron", "parquet", "sst", "tables", "tfrecord", "vectors", "webdataset"]
)
def test_files(folder, shared, report):
    expected = json.loads((shared / folder / "expected.json").read_text(encoding="utf-8"))
    paths = [path for path in (shared / folder).rglob("*") if path.is_file() and path.name not in SKIPPED]
    assert paths
    for path in paths:
        rows = check(report, path, *OPTIONS.get(path.name, ()))
        facts = expected.get(path.name) or expected.get(path.stem) or {}
        assert rows == next((facts[key] for key in ("rows", "records", "samples", "sequences") if key in facts), rows)


def test_folders(shared, report):
    assert check(report, shared / "images/hymenoptera") == 34
    assert check(report, shared / "images/odd") == 12
    assert check(report, shared / "imdb/aclImdb/train", "--format", "textfolder") == 170
    assert check(report, shared / "imdb/aclImdb/test", "--format", "textfolder") == 150


def test_python_reprs_are_refused_at_their_line(shared, report):
    for command in ("inspect", "verify"):
        assert report(command, shared / "tables/not_json_python_repr.jsonl", status=1)["record"] == 1
