"""Shuffled, padded training batches for NumPy, PyTorch and JAX, from the files that you already have."""

from feedline import compat as compat  # first, since its import hook has to see the other modules load
from feedline.columns.padding import Pad, pad
from feedline.columns.ragged import Ragged
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.joining import concat, mix
from feedline.data.stream import Stream
from feedline.errors import DataError, FeedlineError, StateError
from feedline.formats.arrays.format import Arrays
from feedline.formats.columnar.arrow import Arrow
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.csv.format import CSV
from feedline.formats.folders.coco import COCO
from feedline.formats.folders.format import Files, ImageFolder, TextFolder
from feedline.formats.jsonl.format import JSONL
from feedline.formats.lines import Lines
from feedline.formats.reader import Reader
from feedline.formats.sources import read, stream
from feedline.formats.tar import Tar
from feedline.formats.tfrecord.features import FixedLenFeature, VarLenFeature
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.tokens import Tokens
from feedline.formats.writing.write import write
from feedline.loader.data_loader import DataLoader

__all__ = [
    "COCO",
    "CSV",
    "JSONL",
    "Arrays",
    "Arrow",
    "DataError",
    "DataLoader",
    "Dataset",
    "FeedlineError",
    "Files",
    "FixedLenFeature",
    "ImageFolder",
    "Lines",
    "Pad",
    "Parquet",
    "Ragged",
    "Reader",
    "StateError",
    "Stream",
    "TFRecord",
    "Tar",
    "TextFolder",
    "Tokens",
    "VarLenFeature",
    "as_dataset",
    "concat",
    "mix",
    "pad",
    "read",
    "stream",
    "write",
]
