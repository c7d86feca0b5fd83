"""The Large Movie Review Dataset."""

import os
from typing import Any

import numpy as np

from feedline.formats.folders.format import TextFolder
from feedline.formats.sources import read
from feedline.text.datasets.corpus import Corpus, SentimentDataset
from feedline.text.loading import load

CORPUS = Corpus(
    name="imdb",
    url="http://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
    checksum="md5:7c2ac02c03563afcf9b574c7e56c153a",
    folder="aclImdb",
    marker="train/pos",
)


class IMDB(SentimentDataset):
    """Film reviews (Maas et al., 2011) in the columns "text" and "label": the "positive" ones, then the "negative".

    Args:
        dir_path: A folder that has the folders `pos` and `neg`. `get_dataset_splits` finds or downloads the published.
        fields: `{column: field}`; by default words split at white space, with a new `Vocab`, and a `LabelField`.

    >>> import pathlib
    >>> for name, text in ("pos", "A gem"), ("neg", "Dull"):
    ...     pathlib.Path("train", name).mkdir(parents=True)
    ...     _ = pathlib.Path("train", name, "0.txt").write_text(text)
    >>> [(row.text[1], row.label[1]) for row in IMDB("train")]
    [(['A', 'gem'], 'positive'), (['Dull'], 'negative')]
    """

    def __init__(self, dir_path: str | os.PathLike[str], fields: Any = None) -> None:
        self._read(dir_path, fields or self.get_default_fields(), None)

    @classmethod
    def get_dataset_splits(cls, fields: Any = None) -> tuple["IMDB", ...]:
        """The train and test splits, which share the `fields`.

        They are read from `$FEEDLINE_DATA/imdb/aclImdb`, or else downloaded into the cache folder.
        """
        folder, fields = CORPUS.find(), fields or cls.get_default_fields()
        return tuple(cls.__new__(cls)._read(folder / name, fields, name == "train") for name in ("train", "test"))

    def _read(self, path: Any, fields: Any, training: bool | None) -> "IMDB":
        files = read(path, TextFolder(["pos", "neg"]))
        # The two labels are as common as each other, so the order of the rows decides their numbers.
        rows = files.select(np.argsort(files.column("label"), kind="stable"))
        return self._loaded(load(rows, fields, {"label": ["positive", "negative"]}), training)
