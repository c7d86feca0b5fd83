"""Well-known corpora, and the dataset and iterator classes under the names that Podium's programs import."""

from feedline.text.concatenation import concat
from feedline.text.dataset import Dataset
from feedline.text.datasets.conllu import CoNLLU
from feedline.text.datasets.imdb import IMDB
from feedline.text.datasets.sst import SST
from feedline.text.example import Example
from feedline.text.factory import ExampleFactory, ExampleFormat
from feedline.text.iterator import BucketIterator, Iterator, SingleBatchIterator
from feedline.text.splitting import rationed_split, stratified_split
from feedline.text.tabular import TabularDataset
from feedline.text.views import DatasetConcatView, DatasetIndexedView, DatasetSlicedView, create_view

DatasetBase = Dataset  # Podium's base of datasets and views

__all__ = [
    "IMDB",
    "SST",
    "BucketIterator",
    "CoNLLU",
    "Dataset",
    "DatasetBase",
    "DatasetConcatView",
    "DatasetIndexedView",
    "DatasetSlicedView",
    "Example",
    "ExampleFactory",
    "ExampleFormat",
    "Iterator",
    "SingleBatchIterator",
    "TabularDataset",
    "concat",
    "create_view",
    "rationed_split",
    "stratified_split",
]
