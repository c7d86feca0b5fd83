"""A text dataset's rows keep their file and line, in `origin` and in errors."""

import pickle
from pathlib import Path

import pytest

import feedline as fl
from feedline.text import Dataset, Example, Field, Iterator, LabelField, TabularDataset, concat
from feedline.text.datasets import IMDB, SST, CoNLLU

ROWS = 2500  # several blocks


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered_lines(name="rows.csv"):
    """Each row holds the number of its line."""
    head, row = {"csv": ("x\n", "{}"), "tsv": ("x\n", "{}"), "jsonl": ("\n", '{{"x": {}}}')}[name.partition(".")[2]]
    Path(name).write_text(head + "".join(row.format(line) + "\n" for line in range(2, ROWS + 2)))
    return TabularDataset(name, {"x": LabelField("x", int)})


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv", "rows.jsonl"])
@pytest.mark.parametrize(
    "derived",
    [
        lambda ds: ds,
        lambda ds: ds.split(0.5)[0],
        lambda ds: ds.split(0.5)[1],
        lambda ds: ds.shuffled()[100:],
        lambda ds: ds.sorted(lambda row: -int(row.x[1])),
        lambda ds: ds.filtered(lambda row: int(row.x[1]) % 3),
        lambda ds: ds.keep("x").cache(),
        lambda ds: pickle.loads(pickle.dumps(ds.shuffled())),
    ],
    ids=["loaded", "first part", "second part", "slice", "sorted", "filtered", "cached", "pickled"],
)
def test_rows_keep_their_lines(name, derived):
    ds = derived(numbered_lines(name))
    lines = ds.column("x").tolist()
    for row in [*range(0, len(ds), 211), len(ds) - 1]:
        assert ds.origin(row) == [(0, name, lines[row])]


def test_a_concatenation_numbers_its_sources():
    examples = Dataset([Example(x=(None, "7"))], [LabelField("x", int)])
    ds = concat([numbered_lines()[3:5], examples, numbered_lines("more.tsv")[:1], examples[:0]])
    expected = [(0, "rows.csv", 5), (0, "rows.csv", 6), (1, None, 0), (2, "more.tsv", 2)]
    assert [ds.origin(row) for row in range(len(ds))] == [[origin] for origin in expected]


def test_the_corpora_keep_the_line_on_which_a_row_begins():
    Path("trees.txt").write_text("(2 neutral)\n\n(4 (2 a) (3 gem))\n(0 dull)\n")
    trees = SST("trees.txt", subtrees=True)
    assert [trees.origin(row) for row in range(len(trees))] == [[(0, "trees.txt", line)] for line in (3, 3, 4)]
    Path("words.conllu").write_text("# text\n1\tGo\t_\t_\t_\t_\t0\t_\t_\t_\n\n" * 2)
    assert CoNLLU("words.conllu").origin(1) == [(0, "words.conllu", 5)]
    for label in "pos", "neg":
        Path("reviews", label).mkdir(parents=True)
        Path("reviews", label, "0.txt").write_text(label)
    assert [IMDB("reviews").origin(row)[0][1] for row in (0, 1)] == ["reviews/pos/0.txt", "reviews/neg/0.txt"]


@pytest.mark.parametrize("loader", [Iterator, fl.DataLoader])
def test_an_error_in_a_batch_names_the_line(loader):
    Path("rows.csv").write_text("x\n1\n2\nthree\n4\n")
    ds = TabularDataset("rows.csv", {"x": LabelField("x", int)})[::-1]
    with pytest.raises(ValueError, match=r"rows\.csv, line 4"):
        list(loader(ds, 2))


def test_a_row_that_cannot_be_padded_is_named_by_its_line():
    Path("rows.csv").write_text("x\n1 2\n3 4\n5\n")
    with pytest.raises(fl.DataError, match=r"rows\.csv, line 4: .*no padding id"):
        Iterator(TabularDataset("rows.csv", {"x": Field("x", numericalizer=int)})[::-1])


def test_a_filter_lists_the_lines_that_it_skips_and_finalises_no_vocabulary():
    def is_known(row):
        if row.x[1] == "b":
            raise fl.DataError("unknown")
        return True

    Path("rows.csv").write_text("x\na\nb\nc\n")
    with pytest.warns(UserWarning, match="line 3"):
        ds = TabularDataset("rows.csv", {"x": LabelField("x")}).filter(is_known, on_error="skip")
    assert ([error.record for error in ds.skipped], ds.origin(1)) == ([3], [(0, "rows.csv", 4)])
    ds.finalize_fields()
    assert ds.field("x").vocab.itos == ["a", "c"]


def test_a_dataset_from_a_pickle_without_origins_numbers_its_rows():
    ds = numbered_lines()
    del ds._row_origins
    assert pickle.loads(pickle.dumps(ds))[5:].origin(1) == [(0, None, 6)]
