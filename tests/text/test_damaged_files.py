"""Whatever is wrong with a file, its reader raises a DataError that names it."""

import gzip

import pytest

import feedline as fl
from feedline.text import Vocab, embedding_matrix
from feedline.text.datasets import SST, CoNLLU

READERS = {
    "vocab.json": (
        Vocab.load,
        b'{"feedline_vocab": 1, "itos": [{"special": "PAD", "token": "p"}, "a", "b", 7], "freqs": [["a", 2], [7, 1]]}',
    ),
    "vectors.txt": (lambda path: embedding_matrix(path, Vocab.from_itos(["a", "b"])), b"2 2\na 1 2\nb 0.5 -4e-1\n"),
    "words.conllu": (
        CoNLLU,
        b"# text\n1\tGo\tgo\tVERB\tVB\tMood=Imp\t0\troot\t0:root\t_\n2\t!\t!\tPUNCT\t.\t_\t1\tpunct\t_\tA=b\n\n",
    ),
    "trees.txt": (SST, b"(4 (2 A) (3 (3 real) (2 gem)))\n(0 (2 so) (0 dull))\n"),
}


def check_refusal(name, path, content):
    read, sound = READERS[name]
    (path.parent / "sound").write_bytes(sound)
    assert len(read(path.parent / "sound"))
    path.write_bytes(content)
    with pytest.raises(fl.DataError) as caught:
        read(path)
    assert caught.value.path == str(path)
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    "content",
    [b"[" * 100_000, b"(2 " * 100_000, b"a " + b"9" * 100_000 + b"x", b"1 " + b"9" * 5000, bytes(range(256))],
    ids=["brackets", "trees", "long number", "long size", "binary"],
)
def test_a_file_of_another_kind(tmp_path, name, content):
    check_refusal(name, tmp_path / name, content)


@pytest.mark.parametrize("name", READERS)
def test_a_compressed_file_that_was_cut_short(tmp_path, name):
    check_refusal(name, tmp_path / f"{name}.gz", gzip.compress(READERS[name][1])[:-12])


def test_a_head_of_thousands_of_digits(tmp_path):
    _, sound = READERS["words.conllu"]
    check_refusal("words.conllu", tmp_path / "words.conllu", sound.replace(b"\t1\t", b"\t" + b"9" * 5000 + b"\t"))
