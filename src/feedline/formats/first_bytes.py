"""What a file is, by its first bytes, when it is not what its reader expects; and how to read it then."""

import codecs
import re

from feedline.errors import DataError
from feedline.storage.compression import PlainBytes
from feedline.storage.file import File

HEAD_BYTES = 1 << 16

# The formats that their first bytes tell for sure, by name.
BINARY = {
    "Tar": rb"(?s).{257}ustar(\x00|  \x00)",
    "Parquet": rb"PAR1",
    "Arrow": rb"ARROW1|\xff\xff\xff\xff",
}
JSON_OBJECTS = rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]'
JSON_LIST = rb'(\xef\xbb\xbf)?\s*+\[\s*+[\["\d-][^\r\n]*+\s*+\Z'  # of other things, on the file's only line

_UNPACK = "which feedline does not unpack. Unpack it first, with"
_SHEET = "a spreadsheet. Save the sheet as CSV, or give fl.as_dataset the result of pandas.read_excel."
_MEDIA = "sound or video. For a row with each file's path, read it with format=Files()."
_FOREIGN = {
    rb"(?s)PK\x03\x04.*?(xl/|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0": _SHEET,
    rb"\x04\x22\x4d\x18": f"packed with LZ4, {_UNPACK} `lz4 -d`.",
    rb"\x5d\x00\x00": f"packed with LZMA, {_UNPACK} `xz -d --format=lzma`.",
    rb"\x1f\x9d": f"packed with compress, {_UNPACK} `gzip -d`.",
    rb"7z\xbc\xaf": f"a 7z archive, {_UNPACK} `7z x`.",
    rb"Rar!\x1a": f"a RAR archive, {_UNPACK} `unrar x`.",
    rb"SQLite format 3\x00": "an SQLite database. Give fl.as_dataset the result of pandas.read_sql.",
    rb"(?s)\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|II\*\0|MM\0\*": "an image. Read it with format=ImageFolder().",
    rb"(?s)RIFF....(WAVE|AVI )|(fLaC|OggS|ID3)[\0-\4\x80]|\0...ftyp|\x1a\x45\xdf\xa3": _MEDIA,
    rb"\x89HDF": "HDF5. Open it with h5py, and give fl.as_dataset a dict of its arrays.",
    rb"(?s)ORC.{0,16}[\x00-\x08]": "ORC. Give fl.as_dataset the result of pyarrow.orc.read_table.",
    rb"Obj\x01": "Avro. Give fl.as_dataset the result of polars.read_avro.",
    rb"\x80[\x02\x03][\]}(c]|\x80[\x04\x05]\x95": "a pickle. If you trust it, load it yourself for fl.as_dataset.",
}
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}  # first, since UTF-16's begins one of them
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def head_of(file: File) -> bytes:
    with PlainBytes(file) as source:
        return source.read(HEAD_BYTES)


def foreign(head: bytes) -> str | None:
    """The problem with a file of a well-known kind that no format reads."""
    return next((f"the file is {what}" for pattern, what in _FOREIGN.items() if re.match(pattern, head)), None)


def wide_encoding(head: bytes) -> str | None:
    """That of text with two or four bytes to a character: by its byte-order mark, or by the zeros in its ASCII."""
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    orders = {"utf-16-le": rb"([\t\r\n -~]\0){4}", "utf-16-be": rb"(\0[\t\r\n -~]){4}"}
    return next((name for name, pattern in orders.items() if re.match(pattern, head)), None)


def mistaken(file: File, format: str, encoding: str) -> str | None:
    """The problem with a file that the text format of this name has refused, if it is of another kind altogether."""
    try:
        head = head_of(file)
    except DataError:
        return None
    if problem := foreign(head):
        return problem
    for name, pattern in BINARY.items():
        if b"\0" in head and re.match(pattern, head):
            return f"the file is not text, whatever its name says. Read it with format={name}()."
    if wide := wide_encoding(head):
        named = codecs.lookup(encoding).name.startswith(wide[:6])
        return None if named else f'the file is {wide.upper()} text: name it with encoding=, as encoding="{wide}".'
    if format == "CSV" and (re.match(JSON_OBJECTS, head) or re.match(JSON_LIST, head)):
        return "the file is JSON, whatever its name says. Read it with format=JSONL()."
    if format == "JSONL" and re.match(rb'(\xef\xbb\xbf)?("?\w[\w ]*"?[,;\t])+"?\w[\w ]*"?[\r\n]', head):
        return "the file is a table and not JSON, whatever its name says. Read it with format=CSV()."
    return None
