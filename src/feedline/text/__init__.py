"""Fields, vocabularies, text datasets and their iterators, with Podium's names, on feedline's loader."""

from feedline.text import datasets, preproc, vocab
from feedline.text.concatenation import concat
from feedline.text.dataset import Dataset
from feedline.text.example import Example
from feedline.text.field import Field
from feedline.text.iterator import BucketIterator, Iterator, SingleBatchIterator
from feedline.text.labels import LabelField, MultilabelField
from feedline.text.multioutput import MultioutputField
from feedline.text.specials import BOS, EOS, MASK, PAD, SEP, UNK, Special
from feedline.text.tabular import TabularDataset
from feedline.text.vectors import embedding_matrix
from feedline.text.vocab import Vocab

__all__ = [
    "BOS",
    "EOS",
    "MASK",
    "PAD",
    "SEP",
    "UNK",
    "BucketIterator",
    "Dataset",
    "Example",
    "Field",
    "Iterator",
    "LabelField",
    "MultilabelField",
    "MultioutputField",
    "SingleBatchIterator",
    "Special",
    "TabularDataset",
    "Vocab",
    "concat",
    "datasets",
    "embedding_matrix",
    "preproc",
    "vocab",
]
