"""Treebanks in the CoNLL-U format of Universal Dependencies."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from feedline.errors import DataError, quoted
from feedline.text.dataset import Dataset
from feedline.text.field import Field
from feedline.text.lines import Line, ParsedLines, lines_of
from feedline.text.loading import load
from feedline.text.vocab import Vocab

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_NO_WORD = re.compile(r"\d+(-\d+|\.[1-9]\d*)\t")


class CoNLLU(Dataset):
    r"""A row for each sentence, whose columns are lists with an item for each word.

    The columns are id, form, lemma, upos, xpos, feats, head, deprel, deps and misc. "id" and "head" are integers;
    "feats" and "misc" are dicts, and "deps" is a list of `(relation, head)`. In those, `_` is None, and elsewhere it
    is text. The lines of multiword tokens (`1-2`) and empty nodes (`8.1`) are no words, and are left out.

    Args:
        file_path: The file, in UTF-8, compressed or not.
        fields: `{column: field}`, whose tokenizers should be None. By default all ten columns have one: those of text
            get vocabularies, and "id" and "head" are padded with -1.

    >>> import pathlib
    >>> _ = pathlib.Path("one.conllu").write_text("1\tGo\tgo\tVERB\tVB\tMood=Imp\t0\troot\t_\t_\n")
    >>> row = CoNLLU("one.conllu")[0]
    >>> row.form[1], row.feats[1], row.head[1]
    (['Go'], [{'Mood': 'Imp'}], [0])
    """

    def __init__(self, file_path: str | os.PathLike[str], fields: Any = None) -> None:
        found = list(_sentences(file_path))
        if not found:
            raise DataError("it has no sentences. Expected a line for each word.", path=os.fspath(file_path))
        columns = {name: [[word[at] for word in words] for _, words in found] for at, name in enumerate(COLUMNS)}
        rows = ParsedLines(columns, [line for line, _ in found])
        self._loaded(load(rows, fields or self.get_default_fields()))

    @staticmethod
    def get_default_fields() -> dict[str, Field]:
        """New fields for all ten columns, as a treebank has by default.

        >>> CoNLLU.get_default_fields()["form"].use_vocab
        True
        """
        return {name: _default_field(name) for name in COLUMNS}


def _default_field(name: str) -> Field:
    if name in ("id", "head"):
        return Field(name, None, padding_token=-1, allow_missing_data=True)
    if name in ("feats", "deps", "misc"):
        return Field(name, None, allow_missing_data=True, disable_batch_matrix=True)
    return Field(name, None, numericalizer=Vocab())


def _sentences(path: str | os.PathLike[str]) -> Iterator[tuple[Line, list[list[Any]]]]:
    """The line on which each sentence begins, and its words."""
    for _, block in groupby(lines_of(path), lambda line: not line.text.strip()):
        lines = [line for line in block if line.text.strip() and line.text[0] != "#" and not _NO_WORD.match(line.text)]
        if lines:
            yield lines[0], [_word(line, number, len(lines)) for number, line in enumerate(lines, 1)]


def _word(line: Line, expected: int, size: int) -> list[Any]:
    def fault(problem: str) -> DataError:
        return line.place.error(f"{problem}, in {quoted(line.text, 100)}. Mend the line.")

    cells = line.text.split("\t")
    if len(cells) < len(COLUMNS) or "".join(cells[len(COLUMNS) :]).strip():
        raise fault(f"expected {len(COLUMNS)} cells with tabs between them, but found {len(cells)}")
    number, form, lemma, upos, xpos, feats, head, relation, deps, misc = cells[: len(COLUMNS)]
    if number != str(expected):
        raise fault(f"expected the id {expected}, or a blank line before a new sentence, but found {quoted(number)}")
    if not form:
        raise fault("the word's form is empty")
    if head != "_" and not (head.isdecimal() and len(head) < 20 and int(head) <= size):
        raise fault(f"expected _ or 0 to {size}, the sentence's last word, as the head, but found {quoted(head)}")
    arcs = [arc.partition(":")[::-2] for arc in _items(deps)] or None
    parent = None if head == "_" else int(head)
    return [expected, form, lemma, upos, xpos, _pairs(feats), parent, relation, arcs, _pairs(misc.rstrip())]


def _pairs(cell: str) -> dict[str, str] | None:
    return dict(item.partition("=")[::2] for item in _items(cell)) or None


def _items(cell: str) -> list[str]:
    return [] if cell in ("_", "") else cell.split("|")
