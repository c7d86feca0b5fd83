import gzip

import numpy as np
import pytest

import feedline as fl
from feedline.text import PAD, UNK, Vocab, embedding_matrix

VOCAB = Vocab.from_itos([UNK(), PAD(), "b", ".", "é", "new york"])
GLOVE = "a 9 9\n. . . 9 9\nb 1 2\n. 3 4\né 5 6e-1\nb 9 9\nnew york 7 8\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE.encode()),
        ("glove.txt.gz", gzip.compress(GLOVE.encode())),
        ("tabs.tsv", GLOVE.replace(" ", "\t").encode()),
        ("aligned.txt", GLOVE.replace(" ", "   ").encode()),
        ("joined.txt", (". . . 9 9\n" + GLOVE.replace("\nb", "\n\ufeffb")).encode()),
        ("word2vec.vec", ("\ufeff7 2\n" + GLOVE + "\n").replace("\n", " \r\n").encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_token_gets_its_first_vector_or_zeros(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    matrix = embedding_matrix(tmp_path / name, VOCAB)
    np.testing.assert_array_equal(matrix, np.float32([[0, 0], [0, 0], [1, 2], [3, 4], [5, 0.6], [7, 8]]), strict=True)


def test_real_glove_vectors(shared):
    matrix = embedding_matrix(shared / "vectors/glove_sample.txt", Vocab.from_itos([UNK(), "the", "हु"]))
    assert matrix.shape == (3, 50)
    assert matrix.any(axis=1).tolist() == [False, True, True]
    assert matrix[1, :2].tolist() == pytest.approx([0.418, 0.24968])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a 1 2\nb 1\n", "line 2: expected a word and 2 finite numbers"),
        ("a 1 2\nb 0.1 2 3\n", "line 2: expected a word and 2 finite numbers"),
        ("a 1 2\nb 1 x\n", "line 2: expected a word and 2 finite numbers"),
        ("a 1 2\nb 1 nan\n", "line 2: expected a word and 2 finite numbers"),
        ("a 1 2\nb 1 1e50\n", "line 2: expected a word and 2 finite numbers"),
        ("b 1 2\n\nunwanted 1", "line 3: .* found 2 items.* cut short"),
        ("b,1,2\n", "line 1: expected a word and its numbers"),
        ("b 0,1 0,2\n", "line 1: expected a word and its numbers"),
        ("1 2\nb \x9a\x99\x99>\x9a\x99\xd9\xbf\n", "line 2: .*binary word2vec"),
        ("1 99999999999999\nb 1 2\n", "line 2: expected a word and 99999999999999 finite numbers"),
        ("1 99999999999999\n", "none of the vocabulary's words"),
        ("a 1 2\n", "none of the vocabulary's words"),
    ],
)
def test_another_file_is_refused(tmp_path, text, complaint):
    (tmp_path / "v.txt").write_text(text, "latin-1")
    with pytest.raises(fl.DataError, match=complaint):
        embedding_matrix(tmp_path / "v.txt", VOCAB)
