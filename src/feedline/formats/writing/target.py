"""What a call of `write` is to make: which files, where, and in what format."""

import errno
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline.data.traits import Traits
from feedline.errors import quoted
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.detect import BY_SUFFIX
from feedline.formats.format import Format
from feedline.formats.jsonl.format import JSONL
from feedline.formats.tfrecord.format import TFRecord
from feedline.formats.tokens import Tokens
from feedline.formats.writing.encoders import BatchEncoder, Encoder, ExampleEncoder, JsonEncoder, OutputFile
from feedline.formats.writing.megatron import TokenEncoder, index_name
from feedline.storage.destination import Destination, destination_of
from feedline.storage.file import SHARD, data_suffix, named_compression

Writable = TFRecord | JSONL | ColumnarFormat | Tokens


@dataclass(frozen=True)
class Target:
    destination: Destination
    format: Writable
    compression: str | None
    shards: list[str]  # the name of each one's file, or of its .bin

    @classmethod
    def of(cls, path: str | os.PathLike[str], format: object, shards: int, options: Mapping[str, Any]) -> "Target":
        destination = destination_of(path, options)
        shown = destination.shown(destination.name)
        format = _format(shown, format)
        compression = _compression(shown, format)
        name = destination.name
        if name in ("", "..") or destination.entries.get(name):
            raise IsADirectoryError(errno.EISDIR, "Name a file in this folder", shown)
        stem, ending = _split_tokens(name, shown) if isinstance(format, Tokens) else _split(name)
        return cls(destination, format, compression, _shard_names(destination, stem, ending, shards))

    @property
    def shown(self) -> str:
        return self.destination.shown(self.destination.name)

    @property
    def files(self) -> list[str]:
        return [name for shard in self.shards for name in self.files_of(shard)]

    def files_of(self, shard: str) -> list[str]:
        return [shard, index_name(shard)] if isinstance(self.format, Tokens) else [shard]

    def encoder(self, traits: Traits) -> Encoder:
        format = self.format
        if isinstance(format, ColumnarFormat):
            return BatchEncoder(format, traits)
        if isinstance(format, Tokens):
            return TokenEncoder(format)
        return ExampleEncoder(format) if isinstance(format, TFRecord) else JsonEncoder(format)

    def output(self, folder: Path, shard: str) -> OutputFile:
        return OutputFile(folder / shard, self.compression)


def _split_tokens(name: str, shown: str) -> tuple[str, str]:
    """Megatron itself names a pair by what comes before the suffixes, so they may be left out."""
    suffix = data_suffix(name)
    if named_compression(name) or suffix in (*BY_SUFFIX, ".npy"):
        raise ValueError(f"tokens are written as Megatron's .bin and .idx, uncompressed. End {shown} in .bin instead.")
    return re.sub(r"\.(bin|idx)$", "", name, flags=re.IGNORECASE), ".BIN" if name.endswith(".BIN") else ".bin"


def _split(name: str) -> tuple[str, str]:
    """What comes before a shard's number, and what after."""
    stem = Path(name).stem if named_compression(name) else name
    if (suffix := data_suffix(name)) in BY_SUFFIX:
        stem = name[: name.lower().rfind(suffix)]
    return stem, name.removeprefix(stem)


def _shard_names(destination: Destination, stem: str, ending: str, shards: int) -> list[str]:
    names = [stem + ending] if shards == 1 else [f"{stem}-{n:05}-of-{shards:05}{ending}" for n in range(shards)]
    pattern = re.compile(re.escape(stem) + SHARD + re.escape(ending))
    if stale := set(filter(pattern.fullmatch, destination.entries)) - set(names):
        problem = "Shards of another count are there, and would be read with the new files. Delete those like"
        raise FileExistsError(errno.EEXIST, problem, destination.shown(min(stale)))
    return names


def _format(path: str, format: object) -> Writable:
    if format is None:
        kind = Tokens if data_suffix(path) in (".bin", ".idx") else BY_SUFFIX.get(data_suffix(path))
        if kind is None or not issubclass(kind, Writable):
            raise ValueError(f"{path} must end in .tfrecord, .parquet, .arrow, .jsonl or .bin, or else give a format")
        format = kind()
    if not isinstance(format, Writable):
        raise TypeError(f"format must be TFRecord(), Parquet(), Arrow(), JSONL() or Tokens(), not {quoted(format)}")
    if isinstance(format, Parquet) and format.partitions:
        raise ValueError("partitions= is for reading: write makes no folders. Leave it out, and they stay columns.")
    return format


def _compression(path: str, format: Format) -> str | None:
    named = named_compression(path)
    asked = format.compression.lower() if isinstance(format, TFRecord) and format.compression else named
    if named not in (None, asked):
        raise ValueError(f"{path} is named as {named} data, but the format asks for {asked}. Change one of them.")
    if asked == "zlib" and not isinstance(format, TFRecord):
        raise ValueError(f"only TFRecord files are compressed with bare zlib. End {path} in .gz instead.")
    return asked
