import os
import threading
from pathlib import Path

import pytest
from PIL import Image

import feedline as fl
from feedline.formats import decoded
from feedline.storage.publish import build_once
from tests.cli.conftest import LENGTHS

KEYS = {
    "inspect rows.jsonl": "format rows inspected_rows bad_records batch_size columns python",
    "verify rows.jsonl": "rows errors",
    "convert rows.jsonl rows.arrow": "rows files",
    "cache": "folder entries bytes freed_bytes",
}


@pytest.mark.parametrize("line", KEYS)
def test_the_keys_of_the_json_are_those_that_were_released(line, rows, report):
    assert list(report(*line.split())) == KEYS[line].split()


def test_head_shows_the_first_rows_of_a_file_that_is_broken_further_on(run, report):
    Path("a.csv").write_text("x,y\n" + "1,\n2,0.5\n" * 20_000 + '3,"open')
    assert report("head", "a.csv", "-n", 2) == [{"x": 1, "y": None}, {"x": 2, "y": 0.5}]
    assert run("head", "a.csv", "-n", 2).stdout == "x  y\n1  nan\n2  0.5\n"


def test_verify_lists_each_bad_record_and_fails(run, report, rows):
    assert run("verify", rows).stdout == "200 records, all good.\n"
    Path("a.csv").write_text("x,y\n" + "1,2\n" * 2000 + "3\n" + "1,2\n" * 9 + "4,5,6\n")
    assert [error["record"] for error in report("verify", "a.csv", status=1)["errors"]] == [2002, 2012]
    result = run("verify", "a.csv", status=1)
    assert result.stdout.startswith("a.csv, line 2002: expected 2 cells")
    assert (result.stdout.splitlines()[-1], result.stderr) == ("2,011 records, 2 bad.", "")
    assert report("inspect", "a.csv")["bad_records"] == 2


def test_verify_decodes_images_even_if_the_first_is_the_broken_one(report):
    pytest.importorskip("simplejpeg")
    Path("pets/cat").mkdir(parents=True)
    for name in "bc":
        Image.effect_noise((64, 64), 50).save(f"pets/cat/{name}.jpg")
    Path("pets/cat/a.jpg").write_text("<html>404</html>")
    os.truncate("pets/cat/c.jpg", 900)
    assert [Path(error["path"]).name for error in report("verify", "pets", status=1)["errors"]] == ["a.jpg", "c.jpg"]


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".jsonl.gz", ".tfrecord"])
def test_convert_writes_shards_and_overwrites_only_when_told(suffix, rows, run, report):
    files = report("convert", rows, f"out/a{suffix}", "--shards", 2)["files"]
    assert fl.read(files).column("ids").lengths.tolist() == LENGTHS
    Path(files[0]).unlink()
    assert "--overwrite" in run("convert", rows, f"out/a{suffix}", "--shards", 2, status=1).stderr
    assert not Path(files[0]).exists()
    assert "Wrote 200 rows" in run("convert", rows, f"out/a{suffix}", "--shards", 2, "--overwrite").stdout


@pytest.mark.parametrize("how", [["--workers", 2], ["--shard-by", "files", "--executor", "processes", "--workers", 2]])
def test_convert_writes_tokens_on_workers(how, rows, run, report):
    fl.write(fl.read(rows).keep("ids"), "in/a.parquet", shards=6)
    found = report("convert", "in", "out/a.bin", "--shards", 3, *how)
    assert (found["rows"], len(found["files"])) == (200, 6)
    assert sorted(fl.read(found["files"]).column("input_ids").lengths) == sorted(LENGTHS)
    Path(found["files"][0]).unlink()
    assert "a-00000-of-00003.idx exists" in run("convert", "in", "out/a.bin", "--shards", 3, status=1).stderr


def test_convert_writes_to_a_url(rows, run, report, tmp_path):
    url = f"memory://{tmp_path.name}/a.parquet"
    assert report("convert", rows, url) == {"rows": 200, "files": [url]}
    assert fl.read(url).column("ids").lengths.tolist() == LENGTHS
    assert f"{url} exists" in run("convert", rows, url, status=1).stderr


def test_cache_counts_an_upload_that_is_being_made_and_leaves_it_alone(report, tmp_path):
    reports = []
    rows = fl.as_dataset({"n": [1]}).map(lambda row: reports.append(report("cache", "--clear")) or row)
    assert len(fl.read(fl.write(rows, f"memory://{tmp_path.name}/a.jsonl"))) == 1
    assert reports[-1]["entries"] == 1


def test_cache_clears_its_own_files_but_not_others_or_one_being_built(rows, report, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    folder = Path(os.environ["FEEDLINE_CACHE"])
    fl.read(rows)
    (folder / "thesis.txt").write_text("mine")
    (folder / f".{'a' * 24}.index.partial").write_text("left by a killed job")
    found = report("cache")
    assert (found["folder"], found["entries"]) == (str(folder), 2)
    assert found["bytes"] > 16 * 200
    building, cleared = threading.Event(), threading.Event()

    def build(path):
        path.write_text("12345")
        building.set()
        cleared.wait(60)

    job = threading.Thread(target=build_once, args=(folder / ("b" * 24), build))
    job.start()
    building.wait(60)
    after = report("cache", "--clear")
    cleared.set()
    job.join()
    assert (after["entries"], after["bytes"], after["freed_bytes"]) == (1, 5, found["bytes"])
    assert {path.name for path in folder.iterdir() if path.suffix != ".lock"} == {"thesis.txt", "b" * 24}


@pytest.mark.parametrize("command", ["inspect", "head", "verify"])
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_users_text_reaches_the_terminal_as_text(command, options, run):
    nasty = "\x1b]0;title\x07[red]\x9b\u202e\x7f"
    Path("a.csv").write_text(f"x{nasty},y\n" + f"{nasty},1\n" * 30 + f"{nasty}\n", encoding="utf-8")
    result = run(command, "a.csv", "--delimiter", ",", *options, status=int(command == "verify"))
    assert "[red]" in result.stdout
    assert result.output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["inspect", "absent.csv"], 1, "absent.csv"),
        (["head", "*.parquet"], 1, "No file matches"),
        (["verify", "latin.csv"], 1, "On the command line: --encoding"),
        (["inspect", "binary"], 1, "--format"),
        (["inspect", "rows.jsonl", "--delimiter", ";"], 2, "--delimiter does not apply to JSONL"),
        (["inspect", "latin.csv", "--encoding", "klingon"], 2, "klingon"),
        (["inspect", "rows.jsonl", "--plot", "rows.unknown"], 1, "unknown"),
        (["convert", "rows.jsonl", "rows.csv"], 1, "must end in"),
        (["convert", "rows.jsonl"], 2, "Missing argument"),
    ],
)
def test_bad_input_gets_a_message_and_a_status(arguments, status, words, rows, run):
    Path("latin.csv").write_bytes(b"x\ncaf\xe9\n")
    Path("binary").write_bytes(bytes(range(256)))
    assert words in run(*arguments, status=status).stderr


def test_a_failure_is_json_too(rows, report):
    assert "unknown" in report("inspect", rows, "--plot", "rows.unknown", status=1)["error"]
    Path("a.jsonl").write_text("{'x': 1}\n")
    assert report("inspect", "a.jsonl", status=1).items() >= {"path": "a.jsonl", "record": 1}.items()
