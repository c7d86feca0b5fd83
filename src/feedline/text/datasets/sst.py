"""The Stanford Sentiment Treebank."""

import os
import re
from typing import Any

from feedline import arguments
from feedline.errors import quoted
from feedline.text.datasets.corpus import Corpus, SentimentDataset
from feedline.text.lines import ParsedLines, lines_of
from feedline.text.loading import load

CORPUS = Corpus(
    name="sst",
    url="https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip",
    checksum="sha256:5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
    folder="trees",
    marker="train.txt",
)
FINE = ("very negative", "negative", "neutral", "positive", "very positive")
BINARY = ("negative", "negative", None, "positive", "positive")

_PART = re.compile(r"\([0-4](?=\s)|[()]|[^\s()]+")


class SST(SentimentDataset):
    """Sentences from film reviews with their sentiment (Socher et al., 2013), in the columns "text" and "label".

    Args:
        file_path: A file with one tree a line. `get_dataset_splits` finds or downloads the published ones.
        fields: `{column: field}`; by default words split at white space, with a new `Vocab`, and a `LabelField`.
        fine_grained: Five labels, from "very negative" on. Otherwise there are two, and neutral rows are left out.
        subtrees: Make a row of every phrase, not only of every sentence.

    >>> import pathlib
    >>> _ = pathlib.Path("trees.txt").write_text("(4 (2 A) (4 gem))")
    >>> SST("trees.txt")[0]
    Example({
        text: (None, ['A', 'gem']),
        label: (None, 'positive')
    })
    """

    def __init__(
        self, file_path: str | os.PathLike[str], fields: Any = None, fine_grained: bool = False, subtrees: bool = False
    ) -> None:
        self._read(file_path, fields or self.get_default_fields(), fine_grained, subtrees, None)

    @classmethod
    def get_dataset_splits(
        cls, fields: Any = None, fine_grained: bool = False, subtrees: bool = False
    ) -> tuple["SST", ...]:
        """The train, dev and test splits, which share the fields. The arguments are the class's.

        They are read from `$FEEDLINE_DATA/sst`, or else downloaded into the cache folder.
        """
        folder, fields = CORPUS.find(), fields or cls.get_default_fields()
        return tuple(
            cls.__new__(cls)._read(folder / f"{name}.txt", fields, fine_grained, subtrees, name == "train")
            for name in ("train", "dev", "test")
        )

    def _read(self, path: Any, fields: Any, fine_grained: bool, subtrees: bool, training: bool | None) -> "SST":
        names = FINE if arguments.flag("fine_grained", fine_grained) else BINARY
        most = None if arguments.flag("subtrees", subtrees) else 1
        texts, labels, lines = [], [], []
        for line in lines_of(path):
            if not line.text.strip():
                continue
            words, nodes = _tree(line.text)
            if not nodes:
                raise line.place.error(
                    'expected one tree a line, such as "(3 (2 A) (4 gem))", with labels 0 to 4, but found '
                    f"{quoted(line.text)}. Mend the line."
                )
            for label, start, end in nodes[:most]:
                if names[label] is not None:
                    texts.append(" ".join(words[start:end]))
                    labels.append(names[label])
                    lines.append(line)
        return self._loaded(load(ParsedLines({"text": texts, "label": labels}, lines), fields), training)


def _tree(line: str) -> tuple[list[str], list[list[int]]]:
    """The words; and each node's label and range of words, parents first. There are no nodes if it is no tree."""
    words: list[str] = []
    nodes: list[list[int]] = []
    unclosed: list[list[int]] = []
    for part in _PART.findall(line):
        if part == "(" or (not unclosed and (nodes or part[0] != "(")):
            return [], []
        if part == ")":
            unclosed.pop().append(len(words))
        elif part[0] == "(":
            nodes.append([int(part[1]), len(words)])
            unclosed.append(nodes[-1])
        else:
            words.append(part)
    return words, [] if unclosed or any(start == end for _, start, end in nodes) else nodes
