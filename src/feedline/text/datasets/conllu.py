"""Treebanks in the CoNLL-U format of Universal Dependencies."""

import os
from typing import Any

from feedline.errors import DataError, quoted
from feedline.text.dataset import Dataset
from feedline.text.datasets.parsed import Parsed, numbered_lines
from feedline.text.field import Field
from feedline.text.loading import load
from feedline.text.vocab import Vocab

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")


class CoNLLU(Dataset):
    r"""A row for each sentence, whose columns are lists with an item for each word.

    The columns are id, form, lemma, upos, xpos, feats, head, deprel, deps and misc. "id" and "head" are integers;
    "feats" and "misc" are dicts, and "deps" is a list of `(relation, head)`. In those, `_` is None, and elsewhere it
    is text. The lines of multiword tokens (`1-2`) and empty nodes (`8.1`) are no words, and are left out.

    Args:
        file_path: The file.
        fields: `{column: field}`, whose tokenizers should be None. By default all ten columns have one: those of text
            get vocabularies, and "id" and "head" are padded with -1.

    >>> import pathlib
    >>> _ = pathlib.Path("one.conllu").write_text("1\tGo\tgo\tVERB\tVB\tMood=Imp\t0\troot\t_\t_\n")
    >>> row = CoNLLU("one.conllu")[0]
    >>> row.form[1], row.feats[1], row.head[1]
    (['Go'], [{'Mood': 'Imp'}], [0])
    """

    def __init__(self, file_path: str | os.PathLike[str], fields: Any = None) -> None:
        sentences: list[list[list[Any]]] = []
        lines, inside = [], False
        for number, line in numbered_lines(file_path):
            if not line.strip():
                inside = False
            elif not line.startswith("#"):
                if not inside:
                    sentences.append([])
                    lines.append(number)
                    inside = True
                try:
                    sentences[-1] += _words(line.split("\t"), len(sentences[-1]) + 1)
                except ValueError as error:
                    problem = f"{error}, in {quoted(line, 100)}. Mend the line."
                    raise DataError(problem, path=os.fspath(file_path), record=number) from None
        columns = {name: [[word[at] for word in words] for words in sentences] for at, name in enumerate(COLUMNS)}
        self._loaded(load(Parsed(file_path, columns, lines), fields or list(map(_default_field, COLUMNS))))


def _default_field(name: str) -> Field:
    if name in ("id", "head"):
        return Field(name, None, padding_token=-1, allow_missing_data=True)
    if name in ("feats", "deps", "misc"):
        return Field(name, None, allow_missing_data=True, disable_batch_matrix=True)
    return Field(name, None, numericalizer=Vocab())


def _words(cells: list[str], expected: int) -> list[list[Any]]:
    """The line's word, if it has one."""
    if len(cells) != len(COLUMNS):
        raise ValueError(f"expected {len(COLUMNS)} cells with tabs between them, but found {len(cells)}")
    number, form, lemma, upos, xpos, feats, head, relation, deps, misc = cells
    if "-" in number or "." in number:
        return []
    if number != str(expected):
        raise ValueError(
            f"expected the id {expected}, or a blank line before a new sentence, but found {quoted(number)}"
        )
    if head != "_" and not head.isdecimal():
        raise ValueError(f"expected a word's id or _ as the head, but found {quoted(head)}")
    arcs = None if deps == "_" else [arc.partition(":")[::-2] for arc in deps.split("|")]
    parent = None if head == "_" else int(head)
    return [[expected, form, lemma, upos, xpos, _pairs(feats), parent, relation, arcs, _pairs(misc.rstrip())]]


def _pairs(cell: str) -> dict[str, str] | None:
    return None if cell == "_" else dict(item.partition("=")[::2] for item in cell.split("|"))
