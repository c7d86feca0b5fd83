"""Pretrained word vectors, from a text file."""

import os
import re
from contextlib import suppress
from itertools import takewhile

import numpy as np

from feedline.columns.memory import Array
from feedline.errors import DataError, printable, quoted, warn
from feedline.text.lines import Line, lines_of
from feedline.text.specials import PAD
from feedline.text.vocab import Vocab

_HEADER = re.compile(r"(\d{1,18}) (\d{1,18})")
_GAPS = re.compile(r"[ \t]+")  # other white space may be part of a word
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_NOT_TEXT = 'Name its encoding with encoding=, such as "latin-1". A binary word2vec file must be saved as text first.'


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
    matrix, asked, size = None, len(wanted), None
    announced = read = 0
    for line in lines_of(path, encoding, _NOT_TEXT):
        text = line.text.rstrip(" \t")
        text = _GAPS.sub(" ", text) if "\t" in text or "  " in text else text
        if not text:
            continue
        if size is None:
            if header := _HEADER.fullmatch(text):
                announced, size = map(int, header.groups())
                continue
            size = len(list(takewhile(_NUMBER.fullmatch, text.split(" ")[:0:-1])))
        read += 1
        # Parse only the lines of wanted words. On others just count the numbers, which finds a file that was cut short.
        needed = text.partition(" ")[0] in firsts or not 0 < size <= text.count(" ")
        parsed = _parsed(text, size, line) if needed else None
        if matrix is None:  # made only once a line has shown that the header's size is true
            matrix = np.zeros((len(vocab), size), np.float32)
        if parsed is not None:
            matrix[wanted.pop(parsed[0], [])] = parsed[1]  # the first line for a word counts
    if matrix is None or (asked and len(wanted) == asked):
        problem = "it has none of the vocabulary's words. Expected a word at the start of each line, then its numbers."
        raise DataError(problem, path=os.fspath(path))
    if read < announced:
        problem = f"its first line announces {announced:,} words, but it has {read:,}. Those that it lacks get zeros."
        warn(f"{printable(os.fspath(path))}: {problem} If it was cut short, fetch it again; if not, remove that line.")
    return matrix


def _parsed(text: str, size: int, line: Line) -> tuple[str, Array]:
    word, *numbers = text.rsplit(" ", size)  # GloVe has words with spaces in them
    last = word.partition(" ")[2].rpartition(" ")[2]
    too_many = "." in last and _NUMBER.fullmatch(last)
    if size and len(numbers) == size and not too_many:
        with suppress(ValueError), np.errstate(over="ignore"):
            if np.isfinite(vector := np.array(numbers, np.float32)).all():
                return word, vector
    expected = f"{size} finite numbers, as the first line says" if size else "its numbers, such as -0.25"
    raise line.place.error(
        f"expected a word and {expected}, but found {text.count(' ') + 1} items, in {quoted(text)}. Mend the line, or "
        "fetch the file again if it was cut short."
    )
