"""Images wherever they lie, for `verify`; and the options of folders, COCO, arrays, tar archives and Readers."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.formats.test_tar import archive
from tests.image.pictures import encode, photo

pytest.importorskip("simplejpeg")

WHOLE, PNG = encode(photo()), encode(photo(), "PNG")
CUT = WHOLE[:-300]


def places(report, *arguments):
    return sorted((error["record"], error["column"]) for error in report("verify", *arguments, status=1)["errors"])


@pytest.mark.parametrize(
    "form",
    [
        lambda data: data,
        lambda data: {"bytes": data, "path": "a.jpg"},
        lambda data: [PNG, data],
        lambda data: [{"bytes": data, "path": None}],
        lambda data: Path(name := f"{len(data)}.jpg").write_bytes(data) and name,
    ],
    ids=["bytes", "struct", "list", "list of structs", "path"],
)
def test_verify_finds_broken_images_in_any_form_of_column(report, form):
    images = [form(b"<html>")] * 40 + [form(WHOLE)] * 30 + [form(CUT)]
    pq.write_table(pa.table({"image": images, "other": [b"no image"] * 71, "name": ["a.jpg"] * 71}), "a.parquet")
    assert places(report, "a.parquet") == [(row, "image") for row in [*range(40), 70]]


def test_verify_finds_broken_images_in_tfrecords(report):
    fl.write({"encoded": [WHOLE, CUT, WHOLE], "pixels": [bytes(12)] * 3}, "a.tfrecord")
    assert places(report, "a.tfrecord") == [(1, "encoded")]


def test_verify_takes_a_sample_of_a_tar_with_either_suffix_but_not_with_none(report):
    files = [("0.jpg", WHOLE), ("1.png", PNG), ("2.png", PNG[:-99]), ("3.webp", b"<html>"), ("4.txt", b"")]
    Path("a.tar").write_bytes(archive(files))
    assert places(report, "a.tar") == [(2, "png"), (3, "webp"), (4, "jpg")]
    assert places(report, "a.tar", "--column", "x=jpg;png;webp") == [(2, "x"), (3, "x"), (4, "x")]


def test_verify_knows_a_folder_of_images_in_which_none_is_sound(report):
    Path("photos").mkdir()
    Path("photos/a.jpg").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in str(report("verify", "photos", status=1)["errors"])


@pytest.mark.parametrize(
    ("arguments", "columns"),
    [
        ("root --split val --beside text=.txt --sizes --path", "image path height width text"),
        ("root/val --format files --beside text=.txt", "path text"),
        ("coco.json --images root/val", "image image_id height width boxes labels area iscrowd"),
        ("a.npz", "x"),
        ("a.npz --format arrays", "x"),
        ("a.tar --column label=cls:int --column small=cls:uint8", "key label small"),
        ("a.tar --reader my_format:size", "size"),
    ],
)
def test_each_command_reads_the_format_and_inspect_gives_its_python(report, monkeypatch, arguments, columns):
    for split in "train", "val":
        Path("root", split).mkdir(parents=True)
        Path("root", split, "a.jpg").write_bytes(WHOLE)
        Path("root", split, "a.txt").write_text(split)
    Path("coco.json").write_text(json.dumps({"images": [{"id": 1, "file_name": "a.jpg", "height": 1, "width": 1}]}))
    np.savez("a.npz", x=np.ones((1, 2)))
    Path("a.tar").write_bytes(archive([("0.cls", b"3")]))
    Path("my_format.py").write_text("def size(file):\n    yield {'size': [len(file.read())]}\n")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    arguments, columns = arguments.split(), columns.split()
    assert [list(row) for row in report("head", *arguments)] == [columns]
    assert report("verify", *arguments) == {"rows": 1, "errors": []}
    assert fl.read(report("convert", *arguments, "out.parquet")["files"]).columns == columns
    code = report("inspect", *arguments)["python"]
    assert eval(code, {"fl": fl, "my_format": sys.modules.pop("my_format", None)}).columns == columns


def test_a_readers_manifest_holds_for_the_same_function_in_another_process(run, monkeypatch):
    Path("data").mkdir()
    Path("data/a.own").write_text("abc")
    Path("letters.py").write_text("def read(file):\n    yield {'n': list(file.read())}\n")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    run("index", "data", "--reader", "letters:read")
    first = sys.modules.pop("letters")
    again = __import__("letters")
    assert sys.modules.pop("letters").read is not first.read
    assert (
        len(fl.DataLoader(fl.stream("data", fl.Reader(again.read), index="data/_feedline"), 1, shard_by="files")) == 3
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--format coco", "needs --images"),
        ("--column a=b", "--column does not apply to CSV"),
        ("--beside .txt", "takes a name"),
        ("--reader no_such_module:f", "module:function"),
        ("--split train[:5]", "one name"),
    ],
)
def test_wrong_options_are_named(run, monkeypatch, arguments, said):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("a.csv").write_text("a,b\n1,2\n")
    assert said in run("head", "a.csv", *arguments.split(), status=2).stderr


def test_verify_warns_of_each_column_whose_gaps_a_batch_refuses(run):
    table = {"n": [1, None, 3, 4, 5], "ok": [True, True, None, True, True], "ids": [[1], [2], [3], [4, None], [5]]}
    table |= {"x": [0.5] * 4 + [None], "text": ["a"] * 4 + [None]}
    pq.write_table(pa.table({name: values[:1] * 1500 + values * 300 for name, values in table.items()}), "gaps.parquet")
    loader = fl.DataLoader(fl.read("gaps.parquet")[1500:1505], 5, on_error="skip")
    with pytest.warns(UserWarning, match="skipped"):
        list(loader)
    said = run("verify", "gaps.parquet").stderr
    assert said.count("a loader fails") == len(loader.skipped) == 3
    assert all(str(error) in said for error in loader.skipped)
