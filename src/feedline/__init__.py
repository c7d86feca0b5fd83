from feedline.formats.columnar.arrow import Arrow
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.csv.format import CSV
from feedline.formats.jsonl.format import JSONL
from feedline.formats.lines import Lines
from feedline.formats.sources import read, stream

__all__ = ["CSV", "JSONL", "Arrow", "Lines", "Parquet", "read", "stream"]
