import json
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

import feedline as fl
from feedline.formats.folders import dataset
from tests.batches import plain, run_ranks

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
def pets(write, tmp_path):
    for number in range(23):
        write(f"pets/{['dog', 'cat', 'eel'][number % 3]}/{number:02}.jpg", b"%d" % number * (number + 1))
    return tmp_path / "pets"


@pytest.mark.parametrize("how", [fl.read, fl.stream])
@pytest.mark.parametrize("format", [None, fl.ImageFolder()])
def test_strays_are_left_out_and_images_are_found_whatever_their_names(write, tmp_path, how, format):
    images = ["a/1.JPG", "a/_DSC2.jpeg", "a/deep/3.png", "a/no_suffix", "b é/4.webp", "b é/5.jpg", "b é/6.jpg"]
    for name in images:
        write(f"root/{name}", PNG + name.encode())
    for name in "a/.DS_Store", "a/._1.JPG", "a/Thumbs.db", "a/README", "__MACOSX/a/1.jpg", ".cache/1.jpg", "README.txt":
        write(f"root/{name}", b"stray")
    rows = how(tmp_path / "root", format)
    assert list(rows) == [{"image": PNG + name.encode(), "label": int(name[0] == "b")} for name in images]
    assert rows.classes == {"label": ["a", "b é"]}


def test_classes_choose_and_number_the_folders(pets):
    ds = fl.read(pets, fl.ImageFolder(["eel", "cat"]))
    assert plain(ds.column("label")) == plain(np.array([1] * 8 + [0] * 7, np.int64))
    with pytest.warns(UserWarning, match=r"lists \['cow'\]"):
        assert set(fl.read(pets, fl.ImageFolder(["cow", "cat"])).column("label")) == {1}
    with pytest.raises(fl.DataError, match="the class folders are"):
        fl.read(pets, fl.ImageFolder(["cow"]))


@pytest.mark.parametrize("classes", ["cat", {"cat"}, [1], [], ["a", "a"]])
def test_wrong_classes_are_refused_at_once(classes):
    with pytest.raises((TypeError, ValueError), match="classes must"):
        fl.TextFolder(classes)


def test_a_flat_folder_has_no_labels_and_a_glob_of_files_has(pets):
    assert fl.read(pets / "cat").columns == ["image"]
    assert list(fl.read(f"{pets}/*/*.jpg", fl.ImageFolder())) == list(fl.read(pets))


def test_several_folders_share_their_classes(pets, write, tmp_path):
    write("more/ant/1.jpg", b"ant")
    write("more/eel/1.jpg", b"eel")
    ds = fl.read([pets, tmp_path / "more"], fl.ImageFolder())
    assert ds.classes["label"] == ["ant", "cat", "dog", "eel"]
    assert list(ds[-2:]) == [{"image": b"ant", "label": 0}, {"image": b"eel", "label": 3}]


def test_an_image_outside_every_class_is_warned_of(pets, write):
    write("pets/lost.jpg", b"x")
    with pytest.warns(UserWarning, match="lost.jpg"):
        assert len(fl.read(pets)) == 23


def test_a_folder_without_images_says_so(write, tmp_path):
    write("root/a/notes.txt", "x")
    with pytest.raises(FileNotFoundError, match="No image files"):
        fl.read(tmp_path / "root", fl.ImageFolder())


def test_a_link_in_a_circle_repeats_no_file(pets):
    (pets / "cat" / "up").symlink_to(pets, target_is_directory=True)
    assert len(fl.read(pets)) == 23


def test_a_deleted_file_is_named_or_skipped_and_labels_need_no_file(pets):
    ds = fl.read(pets)
    (pets / "cat" / "04.jpg").unlink()
    with pytest.raises(fl.DataError, match="cannot be read") as caught:
        list(fl.DataLoader(ds, 5))
    assert caught.value.path == str(pets / "cat" / "04.jpg")
    loader = fl.DataLoader(ds, 5, on_error="skip")
    with pytest.warns(UserWarning, match="04.jpg"):
        assert sum(len(batch["image"]) for batch in loader) == 22
    assert [error.path for error in loader.skipped] == [caught.value.path]
    assert len(ds.column("label")) == 23


@pytest.mark.parametrize("how", [fl.read, fl.stream])
def test_a_state_resumes_on_a_copy_and_other_ranks_but_not_on_other_files(pets, tmp_path, how):
    def make(folder):
        return lambda shard: fl.DataLoader(pickle.loads(pickle.dumps(how(folder))), 3, shuffle=True, shard=shard)

    steps, states = run_ranks(make(pets), 2)
    copy = shutil.copytree(pets, tmp_path / "copy")
    rest, _ = run_ranks(make(copy), 3, states[0])
    seen = [image for step in steps[:1] + rest for batch in step for image in batch["image"]]
    assert sorted(seen) == sorted(fl.read(pets).column("image"))
    (copy / "cat" / "01.jpg").write_bytes(b"other")
    with pytest.raises(fl.StateError):
        run_ranks(make(copy), 1, states[0])


def test_a_saved_cache_notices_an_edited_file(write, tmp_path):
    for text in "old", "newer":
        write("root/a/1.txt", "x" * 5000 + text)
        assert fl.read(tmp_path / "root", fl.TextFolder()).cache(tmp_path / "saved")[0]["text"].endswith(text)


def test_names_are_never_all_python_strings(pets, monkeypatch):
    monkeypatch.setattr(dataset, "walk", lambda *_: (f"{number:08}.jpg" for number in range(60_000)))
    fl.read(pets, fl.ImageFolder(["cat"]))  # its imports
    tracemalloc.start()
    ds = fl.read(pets, fl.ImageFolder())
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(ds) == 180_000
    assert held < len(ds)
    assert peak < 25 * len(ds)
    assert len(pickle.dumps(ds)) < 21 * len(ds)


@pytest.mark.parametrize(
    ("encoding", "raw"),
    [
        ("utf-8", "é\nb".encode()),
        ("utf-8", "\ufeffé\r\nb".encode()),
        ("cp1252", b"\xe9\rb"),
        ("utf-16", "é\nb".encode("utf-16")),
    ],
)
def test_texts_are_the_same_however_they_were_saved(write, tmp_path, encoding, raw):
    write("root/a/1", raw)
    write("root/a/2.txt", b"")
    write("root/a/README.md", "about")
    assert fl.read(tmp_path / "root", fl.TextFolder(encoding=encoding)).column("text") == ["é\nb", ""]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_as_the_cause(write, tmp_path, encoding):
    path = write("root/a/1.txt", "café".encode(encoding))
    with pytest.raises(fl.DataError, match="encoding=") as caught:
        fl.read(tmp_path / "root", fl.TextFolder())[0]
    assert (caught.value.path, caught.value.column) == (str(path), "text")


def test_real_folders(shared):
    counts = json.loads((shared / "imdb" / "expected.json").read_text())
    reviews = fl.read(shared / "imdb" / "aclImdb" / "train", fl.TextFolder())
    assert np.bincount(reviews.column("label")).tolist() == [counts[f"train/{c}"] for c in reviews.classes["label"]]
    assert reviews[0]["text"] == (shared / "imdb/aclImdb/train/neg/0_3.txt").read_text(encoding="utf-8")
    photos = fl.read(shared / "images" / "hymenoptera")
    files = sorted((shared / "images" / "hymenoptera").glob("*/*"), key=str)
    assert list(photos) == [{"image": file.read_bytes(), "label": int(file.parent.name == "bees")} for file in files]
