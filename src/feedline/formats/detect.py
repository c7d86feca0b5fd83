"""Choosing a format by a file's suffix, or else by its first bytes."""

import glob
import os
import re
from collections.abc import Sequence

from feedline.errors import DataError, quoted
from feedline.formats import first_bytes
from feedline.formats.arrays.format import Arrays
from feedline.formats.arrays.headers import holds_arrays
from feedline.formats.columnar.arrow import Arrow
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.csv.dialect import find_delimiter
from feedline.formats.csv.format import CSV
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.formats.lines import Lines
from feedline.formats.tar import Tar
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.tokens import Tokens, paired_file
from feedline.storage.compression import is_record_header
from feedline.storage.file import SHARD, File, data_suffix

FORMATS: tuple[type[Format], ...] = (CSV, JSONL, Parquet, Arrow, Lines, TFRecord, Tar)
BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format._suffixes}

_SEARCHED_FILES = 64
# A token on each line, and a blank line after each sentence. As a table they would lose their sentences.
_CONLL = re.compile(r"\.(conll\w*|iob\d?|bio|bioes|bmes)")


def detect(files: Sequence[File]) -> Format:
    named = {BY_SUFFIX[suffix]: file for file in reversed(files) if (suffix := data_suffix(file.name)) in BY_SUFFIX}
    if len(named) > 1:
        examples = " and ".join(file.name for file in named.values())
        globs = " or ".join(quoted(_glob_for(format, files), 300) for format in named)
        raise DataError(f"the files are of different formats, such as {examples}. Choose with a glob like {globs}.")
    if named:
        return next(iter(named))()
    if paired_file(max(files[:_SEARCHED_FILES], key=lambda file: file.size > 32)):
        return Tokens()  # ".bin" is too common a suffix to mean tokens, unless an ".idx" lies beside it
    # The content is that of the first file with rows, since the first of many shards may be empty.
    by_size = sorted(files[:_SEARCHED_FILES], key=lambda file: file.size <= 32)
    heads = ((file, head) for file in by_size if (head := first_bytes.head_of(file)).strip())
    return _by_content(*next(heads, (files[0], b"")))()


def _glob_for(format: type[Format], files: Sequence[File]) -> str:
    """One that matches the files of this format, or those that end as the first of them does."""
    names = [file.name for file in files if BY_SUFFIX.get(data_suffix(file.name)) is format]
    folder = os.path.dirname(os.path.commonprefix(names))  # noqa: PTH120, RUF071 (they may be URLs)
    deeper = any("/" in name[len(folder) + 1 :] for name in names)
    ending = names[0][names[0].lower().rindex(data_suffix(names[0])) :]
    return os.path.join(glob.escape(folder), "**/*" if deeper else "*") + re.sub(SHARD, "-*", ending)  # noqa: PTH118


def _by_content(file: File, head: bytes) -> type[Format]:
    if is_record_header(head):
        return TFRecord
    for format in Tar, Parquet, Arrow:
        if re.match(first_bytes.BINARY[format.__name__], head):
            return format
    if holds_arrays(file, head):
        return Arrays
    final = len(head) < first_bytes.HEAD_BYTES
    if known := first_bytes.foreign(head):
        raise DataError(known, path=file.name)
    if b"\0" in head and not re.match(first_bytes.JSON_OBJECTS, head):
        raise DataError(_unknown(file, head, final), path=file.name)
    return _of_text(file, head, final)


def _of_text(file: File, head: bytes, final: bool) -> type[Format]:
    if _CONLL.fullmatch(data_suffix(file.name)) and re.search(rb"\S[ \t]*(\r?\n[ \t]*){2}", head):
        return Lines
    if re.match(first_bytes.JSON_OBJECTS, head):
        return JSONL
    if find_delimiter(head, final, None)[1] < 0.9:
        return Lines
    # The commas of JSON's lists are no delimiters.
    if re.match(first_bytes.JSON_LIST, head):
        return JSONL
    return Lines if all(re.fullmatch(rb'\s*\[[\["{\d-].*\]\s*', line) for line in head.splitlines()[:2]) else CSV


def _unknown(file: File, head: bytes, final: bool) -> str:
    """The problem with a file that has zeros among its first bytes."""
    tokens = 'format=Tokens(dtype="uint16") if it holds token ids of that type'
    if encoding := first_bytes.wide_encoding(head):
        format = _of_text(file, head.decode(encoding, "ignore").encode(), final).__name__
        problem = f'the file looks like {encoding.upper()} text. Read it with format={format}(encoding="{encoding}")'
        return f"{problem}, or {tokens}." if encoding.endswith("e") else f"{problem}."  # one with no byte-order mark
    text = head.decode(errors="replace")
    if 50 * len(re.findall(r"[\0-\x08\ufffd]", text)) < len(text):
        format = _of_text(file, head, final).__name__
        return f"the file looks like text, but has a zero at byte {head.index(0):,}. Read it with format={format}()."
    return (
        f"its format is not one that feedline knows: it begins {quoted(head[:16])}. Unpack it if it is an archive, or "
        f"read it with {tokens}, or with a Reader of your own."
    )
