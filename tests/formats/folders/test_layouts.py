"""Splits, wrappers, metadata files, files beside the rows, and the columns that options add."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.batches import run_ranks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
either = pytest.mark.parametrize("how", [fl.read, fl.stream])


@pytest.fixture
def tree(write, tmp_path, monkeypatch):
    """Writes files that hold their own names, below "root"."""
    monkeypatch.chdir(tmp_path)
    return lambda names: [write(f"root/{name}", name) for name in names.split()]


def labelled(rows):
    return {row["image"].decode(): rows.classes["label"][row["label"]] for row in rows}


@either
def test_classes_are_numbered_over_all_splits(tree, how):
    tree("train/cat/1.jpg train/dog/2.jpg val/dog/3.jpg val/ant/4.jpg test/5.jpg annotations/a.xml figure.png")
    train, val = how("root", split="train"), how("root", split="validation")
    assert train.classes == val.classes == {"label": ["ant", "cat", "dog"]}
    assert list(train) == [{"image": b"train/cat/1.jpg", "label": 1}, {"image": b"train/dog/2.jpg", "label": 2}]
    assert [row["label"] for row in val] == [0, 2]
    assert list(how("root", split="test")) == [{"image": b"test/5.jpg"}]
    assert list(how("root/t*", fl.ImageFolder(), split="train")) == [
        {**row, "label": row["label"] - 1} for row in train
    ]
    with pytest.raises(fl.DataError, match=r'"test" has none. Choose one, as with split="train"'):
        how("root")
    with pytest.raises(fl.DataError, match="no split"):
        how("root", split="extra")


@pytest.mark.parametrize("format", [fl.ImageFolder(), fl.TextFolder(), fl.Files()])
def test_splits_are_joined_with_a_warning_and_are_no_classes(tree, format):
    tree("train/cat/1.jpg train/dog/2.jpg val/dog/3.jpg")
    with pytest.warns(UserWarning, match='split="train"'):
        ds = fl.read("root", format)
    assert (ds.classes, ds.column("label").tolist()) == ({"label": ["cat", "dog"]}, [0, 1, 1])
    assert list(fl.read(["root/train", "root/val"], format)) == list(ds)


def test_flat_splits_give_no_label_unless_they_are_named_as_classes(tree):
    tree("train2017/1.jpg val2017/2.jpg")
    for source in "root", "root/*/*.jpg":
        with pytest.warns(UserWarning, match="read as one"):
            assert fl.read(source).columns == ["image"]
        assert list(fl.read(source, split="val")) == [{"image": b"val2017/2.jpg"}]
    assert fl.read("root", fl.ImageFolder(["val2017", "train2017"])).column("label").tolist() == [1, 0]


@pytest.mark.parametrize("names", ["boat bus train", "bullet_train freight_train", "ant bullet_train test_tube"])
def test_classes_may_be_named_like_splits(tree, names):
    tree(" ".join(f"{name}/1.jpg" for name in names.split()))
    assert fl.read("root").classes == {"label": names.split()}


@pytest.mark.parametrize("wrapper", ["PetImages", "pets", "pets/pets", "train", "data/train", "train/train"])
def test_a_wrapper_around_the_classes_is_no_class(tree, wrapper):
    tree(f"{wrapper}/cat/1.jpg {wrapper}/dog/2.jpg")
    expected = {f"{wrapper}/cat/1.jpg": "cat", f"{wrapper}/dog/2.jpg": "dog"}
    assert labelled(fl.read("root")) == labelled(fl.read("root", split="train")) == expected
    assert labelled(fl.read("root", fl.ImageFolder(["dog"]))) == {f"{wrapper}/dog/2.jpg": "dog"}


def test_a_wrapper_inside_a_split_is_no_class_but_a_lone_class_is(tree):
    tree("train/n1/images/1.jpg train/n2/images/2.jpg val/images/3.jpg test/n2/images/4.jpg")
    assert fl.read("root", split="val").columns == ["image"]
    assert fl.read("root", split="test")[0]["label"] == 1
    assert fl.read("root", split="train").classes == {"label": ["n1", "n2"]}


def test_a_wrapper_around_files_stays_their_class_with_a_warning(tree):
    tree("img_align_celeba/1.jpg")
    with pytest.warns(UserWarning, match=r'"root/img_align_celeba/".*ImageFolder\(\["img_align_celeba"\]\)'):
        assert fl.read("root")[0]["label"] == 0
    assert fl.read("root/img_align_celeba/").columns == ["image"]
    assert fl.read("root", fl.ImageFolder(["img_align_celeba"]))[0]["label"] == 0
    assert fl.read("root", fl.Files()).columns == ["path"]


def test_splits_may_lie_inside_the_classes_or_in_the_files_names(tree):
    tree("cat/train/1.jpg cat/test/2.jpg dog/train/3.jpg")
    assert labelled(fl.read("root", split="train")) == {"cat/train/1.jpg": "cat", "dog/train/3.jpg": "dog"}
    assert labelled(fl.read("root", split="test")) == {"cat/test/2.jpg": "cat"}
    with pytest.warns(UserWarning, match="read as one"):
        assert len(fl.read("root")) == 3


def test_images_are_found_by_a_glob_and_beside_hidden_annotations(tree):
    tree("test/1.jpg test/2.jpg test/_annotations.coco.json")
    assert (
        list(fl.read("root/test"))
        == list(fl.read("root/test/*.jpg"))
        == [{"image": b"test/%d.jpg" % n} for n in (1, 2)]
    )


def save(path, records):
    path = Path(path)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:  # as Excel saves it
        lines = [";".join(map(str, row)).replace("/", "\\") for row in (records[0], *map(dict.values, records))]
        path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))


@either
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_metadata_decides_the_rows_their_order_and_their_columns(tree, how, suffix):
    tree("train/a.jpg train/more/b.jpg test/c.jpg")
    save(
        f"root/train/metadata.{suffix}",
        [{"file_name": n, "text": n[-5], "n": len(n)} for n in ("more/b.jpg", "./a.jpg")],
    )
    save(f"root/test/metadata.{suffix}", [{"file_name": "c.jpg", "text": "c", "n": 0}])
    train = [{"image": b"train/more/b.jpg", "text": "b", "n": 10}, {"image": b"train/a.jpg", "text": "a", "n": 7}]
    assert list(how("root", split="train")) == list(how("root/train", fl.ImageFolder())) == train
    with pytest.warns(UserWarning, match="read as one"):
        assert list(how("root")) == [{"image": b"test/c.jpg", "text": "c", "n": 0}, *train]


def test_metadata_at_the_root_serves_each_split_and_class_folders_keep_their_labels(tree):
    files = "train/cat/1.jpg train/dog/2.jpg val/dog/3.jpg"
    tree(files)
    save("root/metadata.csv", [{"file_name": name, "age": age} for age, name in enumerate(files.split())])
    assert list(fl.read("root", fl.ImageFolder(), split="val")) == [{"image": b"val/dog/3.jpg", "label": 1, "age": 2}]
    dogs = fl.read("root", fl.ImageFolder(["dog"]), split="train")
    assert (list(dogs), dogs.classes) == ([{"image": b"train/dog/2.jpg", "label": 0, "age": 1}], {"label": ["dog"]})
    save("root/metadata.csv", [{"file_name": name, "label": "pet"} for name in files.split()])
    own = fl.read("root", fl.ImageFolder(), split="val")
    assert (own[0]["label"], own.classes) == ("pet", {})


def test_metadata_may_name_further_images(tree):
    tree("a.jpg masks/a.png")
    save("root/metadata.jsonl", [{"mask_file_name": "masks/a.png", "file_name": "a.jpg"}])
    assert list(fl.read("root", fl.ImageFolder())) == [{"image": b"a.jpg", "mask": b"masks/a.png"}]


def test_what_metadata_lacks_or_gets_wrong_is_said(tree, write):
    tree("a.jpg unlisted.jpg")
    write("private.jpg", "not the dataset's")
    names = ["a.jpg", "gone.jpg", "../private.jpg", str(Path("private.jpg").absolute()), None]
    save("root/metadata.jsonl", [{"file_name": name, "n": n} for n, name in enumerate(names)])
    with Path("root/metadata.jsonl").open("a") as handle:
        handle.write("{cut")
    with pytest.warns(UserWarning, match="skipped 5"), pytest.warns(UserWarning, match="1 file is left out.*unlisted"):
        ds = fl.read("root", fl.ImageFolder(), on_error="skip")
    assert list(ds) == [{"image": b"a.jpg", "n": 0}]
    places = sorted((Path(error.path).name, error.record) for error in ds.skipped)
    assert places == [("gone.jpg", None), *(("metadata.jsonl", line) for line in (3, 4, 5, 6))]


def test_metadata_that_names_no_file_is_left_out_or_refused(tree):
    tree("cat/1.jpg dog/2.jpg")
    save("root/metadata.csv", [{"breed": "a", "age": 1}])
    with pytest.warns(UserWarning, match='no column "file_name"'):
        assert fl.read("root", fl.ImageFolder()).columns == ["image", "label"]
    save("root/metadata.csv", [{"file_name": "1.jpg", "age": 1}])
    with pytest.raises(fl.DataError, match=r"lists none of the files.*glob"):
        fl.read("root", fl.ImageFolder())
    assert len(fl.read("root/*/*.jpg")) == 2


@either
def test_files_gives_paths_and_labels_and_takes_metadata(tree, how):
    tree("dog/1.wav cat/2.mp4 cat/README.md cat/.DS_Store")
    rows = how("root", fl.Files())
    assert list(rows) == [
        {"path": str(Path.cwd() / f"root/{n}"), "label": i} for i, n in enumerate(["cat/2.mp4", "dog/1.wav"])
    ]
    save("root/metadata.jsonl", [{"file_name": name, "text": name[:3]} for name in ("dog/1.wav", "cat/2.mp4")])
    assert [(row["label"], row["text"]) for row in how("root", fl.Files())] == [(1, "dog"), (0, "cat")]


@either
@pytest.mark.parametrize("source", ["root", "root/images", "root/images/*"])
def test_files_beside_a_row_are_its_columns_and_no_rows(tree, how, source):
    tree("images/a.1.jpg images/a.1.txt images/b.png images/orphan.txt masks/a.1.png masks/b.png")
    beside = {"caption": ".txt", "mask": "../masks/{stem}.png"}
    for format, first in (fl.ImageFolder(beside=beside), "image"), (fl.Files(beside=beside), "path"):
        with pytest.warns(UserWarning, match=r'1 of 2 files have no ".txt".*b\.txt'):
            rows = how(source, format)
        assert rows.columns == [first, "caption", "mask"]
        assert [(row["caption"], row["mask"]) for row in rows] == [
            ("images/a.1.txt", b"masks/a.1.png"),
            (None, b"masks/b.png"),
        ]


def test_side_files_with_a_longer_name_or_in_a_subfolder_make_no_rows_or_classes(tree):
    tree("cat/1.png cat/1_mask.png dog/2.png dog/2_mask.png cat/depth/1.png dog/depth/2.png")
    ds = fl.read("root", fl.ImageFolder(beside={"mask": "{stem}_mask.png", "depth": "depth/{stem}.png"}))
    assert ds[1] == {"image": b"dog/2.png", "label": 1, "mask": b"dog/2_mask.png", "depth": b"dog/depth/2.png"}
    assert (len(ds), ds.classes) == (2, {"label": ["cat", "dog"]})


def test_yolos_layout(tree):
    tree("images/train/1.jpg images/val/2.jpg labels/train/1.txt labels/val/2.txt")
    ds = fl.read("root", fl.ImageFolder(beside={"boxes": "../../labels/val/{stem}.txt"}), split="val")
    assert list(ds) == [{"image": b"images/val/2.jpg", "boxes": "labels/val/2.txt"}]


def test_a_caption_reads_the_same_from_windows_or_is_named(tree, write):
    tree("1.jpg 2.jpg 3.jpg 4.jpg")
    for number, encoding in (2, "utf-8-sig"), (3, "utf-16"), (4, "cp1252"):
        write(f"root/{number}.txt", "café\r\nb".encode(encoding))
    with pytest.warns(UserWarning, match="1 of 4"), pytest.warns(UserWarning, match=r'4\.txt, column "text".*UTF-8'):
        ds = fl.read("root", fl.ImageFolder(beside={"text": ".txt"}), on_error="skip")
    assert ds.column("text") == [None, "café\nb", "café\nb"]


@pytest.mark.parametrize(
    "beside", [".txt", {"a": 1}, {"a": "txt"}, {"a": "/x/{stem}"}, {"a": "{name}"}, {"label": ".a"}]
)
def test_wrong_patterns_are_refused_at_once(beside):
    with pytest.raises((TypeError, ValueError), match="beside"):
        fl.Files(beside=beside)


def test_sizes_are_upright_and_need_no_pixels(tree, write):
    image = pytest.importorskip("PIL.Image")
    pytest.importorskip("simplejpeg")
    Path("root").mkdir()
    exif = image.Exif()
    exif[0x0112] = 6
    noise = image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8))
    noise.save("root/1.png")
    noise.save("root/2.jpg", exif=exif, icc_profile=bytes(100_000))
    noise.save("root/3.webp", exif=exif, lossless=True)
    write("root/4.png", Path("root/1.png").read_bytes()[:100])
    write("root/5.jpg", "<html>")
    with pytest.warns(UserWarning, match=r"5\.jpg"):
        ds = fl.read("root", fl.ImageFolder(path=True, sizes=True), on_error="skip")
    assert ds.columns == ["image", "path", "height", "width"]
    assert (ds.column("height").tolist(), ds.column("width").tolist()) == ([300, 400, 400, 300], [400, 300, 300, 400])
    assert Path(ds[1]["path"]).read_bytes() == ds[1]["image"]


@either
def test_a_state_and_a_cache_know_the_added_columns(tree, write, how):
    tree(" ".join(f"{n}.jpg {n}.txt" for n in range(9)))
    save("root/metadata.jsonl", [{"file_name": f"{n}.jpg", "n": n} for n in range(9)])
    format = fl.ImageFolder(beside={"text": ".txt"}, path=True)

    def make(shard):
        return fl.DataLoader(pickle.loads(pickle.dumps(how("root", format))), 2, shuffle=True, shard=shard)

    steps, states = run_ranks(make, 2)
    rest, _ = run_ranks(make, 1, states[0])
    assert sorted(n for step in steps[:1] + rest for batch in step for n in batch["n"]) == list(range(9))
    assert fl.read("root", format).cache("saved")[3]["text"] == "3.txt"
    write("root/3.txt", "edited")
    assert fl.read("root", format).cache("saved")[3]["text"] == "edited"
    with pytest.raises(fl.StateError):
        run_ranks(make, 1, states[0])


@pytest.mark.parametrize(("head", "format"), [(b"\xff\xd8\xff\xe0\0", fl.ImageFolder), (b"RIFF\0\0\0\0WAVE", fl.Files)])
def test_a_picture_or_sound_is_refused_with_the_format_that_reads_it(write, head, format):
    path = write("clips/1", head)
    with pytest.raises(fl.DataError, match=rf"format={format.__name__}\(\)"):
        fl.read(path)
    assert len(fl.read(path, format(["clips"]))) == 1


@pytest.mark.parametrize("content", ["", 'LJ1|a, b|"c\nLJ2|d|e\n'])
def test_a_file_that_only_has_the_name_of_metadata_is_not_parsed(tree, write, content):
    tree("wavs/1.wav")
    write("root/metadata.csv", content)
    with pytest.warns(UserWarning, match='no column "file_name"'):
        assert fl.read("root", fl.Files()).columns == ["path"]


def test_metadata_in_another_encoding_is_read_if_it_tells_it_or_else_refused_with_a_way_out(tree, write):
    tree("1.jpg")
    write("root/metadata.csv", "file_name,text\r\n1.jpg,café\r\n".encode("utf-16"))
    assert fl.read("root", fl.ImageFolder())[0]["text"] == "café"
    write("root/metadata.csv", "file_name,text\r\n1.jpg,café\r\n".encode("cp1252"))
    with pytest.raises(fl.DataError, match=r"metadata\.csv, line 2.*save it again as plain UTF-8.*glob"):
        fl.read("root", fl.ImageFolder())
    assert len(fl.read("root/*.jpg", fl.ImageFolder(["root"]))) == 1
