"""Choosing a format by a file's suffix, or else by its first bytes."""

import re
from collections.abc import Sequence

from feedline.errors import DataError, quoted
from feedline.formats.columnar.arrow import Arrow
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.csv.dialect import find_delimiter
from feedline.formats.csv.format import CSV
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.formats.lines import Lines
from feedline.formats.tar import Tar
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.tokens import NUMPY, Tokens, paired_file
from feedline.storage.compression import PlainBytes, is_record_header
from feedline.storage.file import File, data_suffix

FORMATS: tuple[type[Format], ...] = (CSV, JSONL, Parquet, Arrow, Lines, TFRecord, Tar)
BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format._suffixes}

_HEAD_BYTES = 1 << 16
_BY_CONTENT: dict[bytes, type[Format]] = {
    rb"(?s).{257}ustar(\x00|  \x00)": Tar,
    rb"PAR1": Parquet,
    rb"ARROW1|\xff\xff\xff\xff": Arrow,
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]': JSONL,
}


def detect(files: Sequence[File]) -> Format:
    named = {BY_SUFFIX[suffix]: file for file in reversed(files) if (suffix := data_suffix(file.name)) in BY_SUFFIX}
    if len(named) > 1:
        examples = " and ".join(file.name for file in named.values())
        raise DataError(
            f'the files are of different formats, such as {examples}. Choose with a glob like "data/*.csv".'
        )
    # The content is that of the first file with rows, since the first of many shards may be empty.
    return (next(iter(named)) if named else _by_content(max(files[:64], key=lambda file: file.size > 32)))()


def _by_content(file: File) -> type[Format]:
    if paired_file(file):  # ".bin" is too common a suffix to mean tokens, unless an ".idx" lies beside it
        return Tokens
    with PlainBytes(file) as source:
        head = source.read(_HEAD_BYTES)
    if is_record_header(head):
        return TFRecord
    for pattern, format in _BY_CONTENT.items():
        if re.match(pattern, head):
            return format
    if head.startswith(NUMPY):
        problem = "this is a NumPy array. If it holds token ids, give format=Tokens(); else load it for as_dataset."
        raise DataError(problem, path=file.name)
    if b"\0" in head or head.startswith(b"PK\3\4"):
        problem = (
            f"its format is not one that feedline knows: it begins {quoted(head[:16])}. Unpack it if it is an archive, "
            'or name the format, such as format=CSV(encoding="utf-16") or Tokens(dtype="uint16").'
        )
        raise DataError(problem, path=file.name)
    _, share = find_delimiter(head, len(head) < _HEAD_BYTES, None)
    return CSV if share >= 0.9 else Lines
