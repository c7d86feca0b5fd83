"""Keys that are no tidy paths."""

import pytest

import feedline as fl
from feedline.storage.paths import find_files

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def filled(bucket, *keys):
    """Each file holds its key. The result gives those that a path in the bucket names."""
    for key in keys:
        bucket.put(key, key.encode())
    return lambda path: fl.read(f"{bucket.url}/{path}", fl.Lines(), storage_options=bucket.options).column("text")


def test_a_folder_holds_its_keys_with_several_slashes(bucket):
    keys = ["d//a.txt", "d/a.txt", "d///b.txt", "d//sub/c.txt", "d/sub//d.txt"]
    read = filled(bucket, *keys, "/e/e.txt", "e/f.txt")
    assert read("d") == read("d/") == read("d/**/*.txt") == keys
    assert read("d//") == ["d//a.txt", "d///b.txt", "d//sub/c.txt"]
    assert read("d//sub/*.txt") == ["d//sub/c.txt"]
    assert read("d//a.txt") == ["d//a.txt"]
    assert read("/e") == ["/e/e.txt"]
    assert read("") == [*keys, "/e/e.txt", "e/f.txt"]


@pytest.mark.parametrize("bucket", ["s3", "gcs"], indirect=True)  # Azure's client tidies these itself
def test_dots_for_folders_hide_nothing(bucket):
    read = filled(bucket, "d/../a.txt", "d/./b.txt", "d/c.txt", "d/.hidden/e.txt", "a.txt")
    assert read("d") == ["d/../a.txt", "d/./b.txt", "d/c.txt"]


def test_a_glob_says_which_keys_it_passes_over(bucket):
    read = filled(bucket, "d/a.txt", "d//b.txt", "d/c.csv")
    with pytest.warns(UserWarning, match="leaves out .*d//b.txt"):
        assert read("d/*.txt") == ["d/a.txt"]
    assert read("d/*.csv") == ["d/c.csv"]


def test_a_file_and_a_folder_may_share_a_name_and_markers_are_no_files(bucket):
    for marker in "d/", "d/b", "d/b/":
        bucket.put(marker, b"")
    read = filled(bucket, "d/a", "d/a/1", "d/b/2")
    assert read("d") == ["d/a", "d/a/1", "d/b/2"]
    assert len(find_files(f"{bucket.url}/d", options=bucket.options)) == 3


def test_signs_of_urls_and_globs_in_keys(bucket):
    keys = sorted(f"d/a{sign}1.txt" for sign in ["::", "?x=", "#", "%20", " ", "+", "*", "@", "\\", "[1]", "1"])
    read = filled(bucket, *keys)
    assert read("d") == keys
    assert read("d/a[1]1.txt") == ["d/a[1]1.txt"]


def test_classes_under_several_slashes(bucket):
    filled(bucket, "pets//cat/a.jpg", "pets/dog//b.jpg", "pets/dog/c.jpg")
    pets = fl.read(f"{bucket.url}/pets", storage_options=bucket.options)
    assert pets.column("image") == [b"pets//cat/a.jpg", b"pets/dog//b.jpg", b"pets/dog/c.jpg"]
    assert (pets.column("label").tolist(), pets.classes) == ([0, 1, 1], {"label": ["cat", "dog"]})


def test_a_write_under_two_slashes_sees_only_its_own_folder(s3):
    for folder in "d", "d/":
        (written,) = fl.write({"folder": [folder]}, f"{s3.url}/{folder}/a.jsonl", storage_options=s3.options)
        assert fl.read(written, storage_options=s3.options).column("folder") == [folder]
