"""Writing Megatron's pair: a .bin with all tokens, and an .idx that says where each document is."""

import numpy as np

from feedline.columns.block import Columns, naming
from feedline.columns.column import as_sequences, describe
from feedline.columns.numbers import misfits
from feedline.columns.ragged import holder, offsets_of
from feedline.errors import DataError, blame, quoted
from feedline.formats.tokens import CODES, COLUMN, HEADER, MEGATRON, Tokens
from feedline.formats.writing.encoders import Encoder, OutputFile

INDEXED_ROWS = 1 << 20  # at once
_CODE_OF = {np.dtype(name): code for code, name in CODES.items()}
_NOT_TOKENS = "Tokenise the text first, with map(feedline.lm.Tokenize(...))."


def index_name(name: str) -> str:
    return name[: -len(".bin")] + (".IDX" if name.endswith(".BIN") else ".idx")


class TokenEncoder(Encoder):
    """A row is a document of one sequence. Lengths go to the index as they come, and the rest is made from them."""

    def __init__(self, format: Tokens) -> None:
        self._dtype = None if format.dtype is None else np.dtype(format.dtype)
        if self._dtype is not None and self._dtype not in _CODE_OF:
            raise ValueError(f'Megatron\'s files cannot hold {self._dtype}. Use Tokens("uint16") or Tokens("int32")')
        self._indexes: dict[OutputFile, OutputFile] = {}

    def prepare(self, block: Columns) -> None:
        if len(block.data) != 1:
            names = list(block.data)
            raise DataError(
                f"files of tokens hold one column, but the rows have {quoted(names, 200)}. Choose it, as with "
                f"keep({quoted(COLUMN if COLUMN in names or not names else names[0])})."
            )

    def add(self, block: Columns, output: OutputFile) -> None:
        ((name, column),) = block.data.items()
        with naming(name):
            documents = as_sequences(column, "written as tokens", _NOT_TOKENS)
            values, lengths = documents.gathered().values, documents.lengths
            if values.size and (values.ndim != 1 or values.dtype.kind not in "iu"):
                raise DataError(f"tokens are lists of integers, but found {describe(column)}. Cast the column.")
            for row in np.flatnonzero(lengths > np.iinfo(np.int32).max)[:1]:
                problem = f"a document of {lengths[row]:,} tokens is too long for the index. Cut it with pack first."
                raise blame(DataError(problem), row)
            if values.size:
                if self._dtype is None:  # Megatron has no code for uint32 or uint64
                    self._dtype = values.dtype if values.dtype in _CODE_OF else np.dtype(f"i{values.itemsize}")
                dtype = self._dtype
                if (bad := misfits(values, dtype, rounding=False)) is not None:
                    first = int(bad.argmax())
                    problem = (
                        f'the token {values[first]} does not fit {dtype}. Name a wider type, as in Tokens("int64").'
                    )
                    raise blame(DataError(problem), holder(lengths, first))
                output.write(np.ascontiguousarray(values, dtype.newbyteorder("<")).view(np.uint8))
        index = self._index(output)
        index.write(lengths.astype("<i4").view(np.uint8))
        index.save()

    def finish(self, output: OutputFile) -> None:
        index, dtype = self._index(output), self._dtype or np.dtype("int32")
        del self._indexes[output]
        index.save()
        count, tokens = (index.path.stat().st_size - HEADER.size) // 4, 0
        for first in range(0, count, INDEXED_ROWS):
            lengths = np.fromfile(index.path, "<i4", min(INDEXED_ROWS, count - first), offset=HEADER.size + 4 * first)
            offsets = tokens + offsets_of(lengths)
            tokens = int(offsets[-1])
            index.write((offsets[:-1] * dtype.itemsize).astype("<i8").view(np.uint8))
            index.save()
        for first in range(0, count + 1, INDEXED_ROWS):
            index.write(np.arange(first, min(first + INDEXED_ROWS, count + 1), dtype="<i8").view(np.uint8))
            index.save()
        with index.path.open("r+b") as handle:
            handle.write(HEADER.pack(MEGATRON, 1, _CODE_OF[dtype], count, count + 1))
        index.save(last=True)

    def types(self) -> dict[str, str]:
        return {} if self._dtype is None else {COLUMN: str(self._dtype)}

    def _index(self, output: OutputFile) -> OutputFile:
        if output not in self._indexes:
            self._indexes[output] = OutputFile(output.path.with_name(index_name(output.path.name)), None)
            self._indexes[output].write(bytes(HEADER.size))
        return self._indexes[output]
