"""Well-known corpora, and the dataset and iterator classes under the names that Podium's programs import."""

from feedline.text.dataset import Dataset, concat
from feedline.text.datasets.conllu import CoNLLU
from feedline.text.datasets.imdb import IMDB
from feedline.text.datasets.sst import SST
from feedline.text.example import Example
from feedline.text.iterator import BucketIterator, Iterator, SingleBatchIterator
from feedline.text.tabular import TabularDataset

__all__ = [
    "IMDB",
    "SST",
    "BucketIterator",
    "CoNLLU",
    "Dataset",
    "Example",
    "Iterator",
    "SingleBatchIterator",
    "TabularDataset",
    "concat",
]
