"""Pretrained word vectors, from a text file."""

import os
import re
from collections.abc import Iterator

import numpy as np

from feedline.columns.memory import Array
from feedline.errors import DataError, quoted
from feedline.formats.lines import Lines
from feedline.formats.sources import stream
from feedline.text.specials import PAD
from feedline.text.vocab import Vocab

_HEADER = re.compile(r"\d+ (\d+)")
_NUMBER = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?", re.IGNORECASE)


def embedding_matrix(path: str | os.PathLike[str], vocab: Vocab, *, encoding: str = "utf-8") -> Array:
    r"""A float32 matrix whose row `i` is the vector of the vocabulary's token `i`. The file is streamed.

    Args:
        path: A GloVe, word2vec or fastText text file, compressed or not: on each line a word, then its numbers.
        vocab: The vocabulary. `PAD`, and each token that the file lacks, gets zeros.
        encoding: The text's encoding.

    >>> import pathlib
    >>> _ = pathlib.Path("vectors.txt").write_text("gem 1 0.5\ndull -1 0\n")
    >>> embedding_matrix("vectors.txt", Vocab.from_itos([PAD(), "dull", "new"])).tolist()
    [[0.0, 0.0], [-1.0, 0.0], [0.0, 0.0]]
    """
    if not isinstance(vocab, Vocab):
        raise TypeError(f"vocab must be a Vocab, such as a field's .vocab, not {quoted(vocab)}")
    wanted: dict[str, list[int]] = {}
    for index, token in enumerate(vocab.itos):
        if token is not None and token != PAD():
            wanted.setdefault(str(token), []).append(index)
    firsts = {word.partition(" ")[0] for word in wanted}
    matrix, asked = None, len(wanted)
    for number, line in _lines(path, encoding):
        if matrix is None:
            header = _HEADER.fullmatch(line)
            matrix = np.zeros((len(vocab), int(header[1]) if header else line.count(" ")), np.float32)
            if header:
                continue
        if line.partition(" ")[0] in firsts:
            word, vector = _parsed(line, matrix.shape[1], os.fspath(path), number)
            matrix[wanted.pop(word, [])] = vector  # the first line for a word counts
    if matrix is None or (asked and len(wanted) == asked):
        problem = "it has none of the vocabulary's words. Expected a word and its numbers on each line, with spaces."
        raise DataError(problem, path=os.fspath(path))
    return matrix


def _lines(path: str | os.PathLike[str], encoding: str) -> Iterator[tuple[int, str]]:
    for number, row in enumerate(stream(path, Lines(encoding)), 1):
        if line := row["text"].rstrip(" \t"):
            yield number, line


def _parsed(line: str, size: int, path: str, number: int) -> tuple[str, Array]:
    word, *numbers = line.rsplit(" ", size)  # GloVe has words with spaces in them
    try:
        if size and len(numbers) == size and not (" " in word and _NUMBER.fullmatch(word.rpartition(" ")[2])):
            return word, np.array(numbers, np.float32)
    except ValueError:
        pass
    problem = (
        f"expected a word and {size or 'its'} numbers, as on the first line, but found {quoted(line)}. Mend the line; "
        "a binary word2vec file must be saved as text first."
    )
    raise DataError(problem, path=path, record=number)
