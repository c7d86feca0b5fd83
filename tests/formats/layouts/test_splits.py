import pytest

import feedline as fl

LAYOUTS = {
    "files": ("train.csv", "val.csv", "test.csv"),
    "words": ("my_training_set.csv", "en-dev-1.csv", "Test2017.csv"),
    "folders": ("train/a.jsonl", "validation/a.jsonl", "test/train.jsonl"),
    "hub": tuple(f"data/{name}-00000-of-00001.parquet" for name in ("train", "validation", "test")),
    "wrapped": ("training_data/train.csv", "training_data/valid.csv", "training_data/eval.csv"),
    "mixed": ("train/0.csv", "dev.csv", "test.csv"),
    "hive": ("split=train/0.parquet", "split=val/0.parquet", "split=test/0.parquet"),
}


@pytest.mark.parametrize("names", LAYOUTS.values(), ids=LAYOUTS)
def test_a_split_is_chosen_by_the_names_of_files_and_folders(names, put, numbers):
    put({name: [n] for n, name in enumerate(names)} | {"README.md": "x", "train.py": "x"})
    for split, n in ("train", 0), ("validation", 1), ("val", 1), ("valid", 1), ("dev", 1), ("test", 2):
        assert numbers("d", split=split) == [n]


@pytest.mark.parametrize("given", ["d/*/*.csv", "d/*", ["d/train", "d/test"], ["d/test/a.csv", "d/train/a.csv"]])
def test_globs_and_lists_have_splits_too_and_are_joined_without_a_warning(given, put, numbers):
    put({"train/a.csv": [1], "test/a.csv": [2]})
    assert (numbers(given, split="test"), sorted(numbers(given))) == ([2], [1, 2])


def test_each_of_several_roots_gives_its_own_spelling(put, numbers):
    put({"a/train.csv": [0], "a/dev.csv": [1], "b/train.csv": [0], "b/val.csv": [2]})
    assert numbers(["d/b", "d/a"], split="val") == [2, 1]


def test_an_exact_name_wins_and_a_doubt_is_refused(put, numbers):
    put({"dev.csv": [1], "val.csv": [2]})
    assert (numbers("d", split="dev"), numbers("d", split="val")) == ([1], [2])
    with pytest.raises(fl.DataError, match=r"could mean any of \['dev', 'val'\]. Name one, as in split=\"dev\""):
        numbers("d", split="validation")


def test_the_hubs_shards_have_their_splits_whole_name(put, numbers):
    names = "train", "train_sft", "test_matched", "extra"
    put({f"data/{name}-00000-of-00001.parquet": [n] for n, name in enumerate(names)})
    assert [numbers("d", split=name) for name in (*names, "test")] == [[0], [1], [2], [3], [2]]


def test_any_other_word_may_be_asked_for(put, numbers):
    put({"train.csv": [0], "unsup/a.csv": [1], "en-holdout-3.csv": [2]})
    assert (numbers("d", split="unsup"), numbers("d", split="holdout")) == ([1], [2])


def test_a_word_within_another_is_no_split(put, numbers):
    put({"contest.csv": [0], "device.csv": [1], "trains.csv": [2]})
    assert numbers("d") == numbers("d", split="train") == [0, 1, 2]
    with pytest.raises(fl.DataError, match=r'named for the split "test". Leave out split='):
        numbers("d", split="test")


def test_one_split_is_never_taken_for_another(put, numbers):
    put({"val2017/a.csv": [1], "test/a.csv": [2]})
    assert numbers("d/test", split="test") == numbers("d/test/a.csv", split="test") == [2]
    for given in "d", "d/test", "d/test/a.csv", "d/val2017":
        with pytest.raises(fl.DataError, match='split "train"'):
            numbers(given, split="train")


def test_joining_a_folders_splits_warns_with_calls_that_work(put, numbers):
    put({"train.csv": [1], "test.csv": [2]})
    with pytest.warns(UserWarning, match=r"\['test', 'train'\] are read as one.*split=\"train\".*list their paths"):
        assert numbers("d") == [2, 1]
    assert (numbers("d", split="train"), numbers(["d/train.csv", "d/test.csv"])) == ([1], [1, 2])


def test_splits_may_be_of_different_formats(put, numbers):
    put({"train.jsonl": [1], "test.csv": [2]})
    assert numbers("d", split="train") + numbers("d", split="test") == [1, 2]


@pytest.mark.parametrize(("split", "error"), [(0.8, TypeError), ("", ValueError), ("train[:10%]", ValueError)])
def test_a_split_is_one_name(split, error, put, source):
    with pytest.raises(error, match="split must be"):
        source(put({"train.csv": [1]}), split=split)
