"""Web-like documents in Parquet files, and the check that packed sequences hold their tokens."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import bpe
from benchmarks.digest import MismatchError
from benchmarks.sentences import Sentences, spelled_words

END = 0  # the id of the token that ends each document
GROUP_ROWS = 1000  # as in FineWeb
TELLING = 24  # so many tokens tell one document from all others


def write(folder: Path, bucket: Path, files: int, rows_each: int, mean_words: int) -> None:
    """The files go in `bucket`; a tokenizer, and the tokens that it gives, in `folder`."""
    rng, rows = np.random.default_rng(0), files * rows_each
    ids, offsets, _ = Sentences.draw(rows, mean_words, sigma=0.8)
    words = spelled_words(rng)
    texts = pc.binary_join(pa.ListArray.from_arrays(offsets, pa.array(words.tolist()).take(ids)), " ")
    urls = [f"https://example.org/{rng.bytes(20).hex()}" for _ in range(rows)]
    table = pa.table({"text": texts, "url": urls, "score": rng.random(rows)})
    bucket.mkdir(parents=True)
    for number in range(files):
        part = table.slice(number * rows_each, rows_each)
        pq.write_table(part, bucket / f"part-{number:05}.parquet", row_group_size=GROUP_ROWS)

    bpe.train(folder, texts[:3000].to_pylist(), ["<|endoftext|>"], eos_token="<|endoftext|>")
    # No token spans a space, so a document's tokens are those of its words, and each word is tokenised only once.
    spellings = [*words.tolist(), *(f" {word}" for word in words.tolist()), "<|endoftext|>"]
    encodings = bpe.tokenizer_in(folder).backend_tokenizer.encode_batch_fast(spellings)
    spaced = ids + len(words)
    spaced[offsets[:-1]] -= len(words)
    tokens = pa.array([each.ids for each in encodings], pa.list_(pa.uint16()))
    np.save(folder / "tokens.npy", tokens.take(np.insert(spaced, offsets[1:], len(spellings) - 1)).flatten().to_numpy())


def column_bytes(bucket: Path, column: str) -> int:
    """As they are stored."""
    footers = map(pq.read_metadata, bucket.glob("*.parquet"))
    groups = (footer.row_group(number).to_dict() for footer in footers for number in range(footer.num_row_groups))
    chunks = (chunk for group in groups for chunk in group["columns"] if chunk["path_in_schema"] == column)
    return sum(chunk["total_compressed_size"] for chunk in chunks)


class Tokens(NamedTuple):
    """All documents' tokens, end to end. `starts` and `stops` find a document by its first or last few."""

    ids: np.ndarray
    starts: dict[bytes, int]
    stops: dict[bytes, int]

    @classmethod
    def of(cls, ids: np.ndarray) -> Self:
        edges = list(pairwise([0, *(np.flatnonzero(ids == END) + 1).tolist()]))
        starts = {ids[start:stop][:TELLING].tobytes(): start for start, stop in edges}
        return cls(ids, starts, {ids[start:stop][-TELLING:].tobytes(): stop for start, stop in edges})

    def require_once(self, sequences: Iterable[np.ndarray]) -> None:
        """The sequences must be made of runs of the documents' tokens, shuffled, and hold none of them twice."""
        seen, places, unchecked, whole = np.zeros(len(self.ids), bool), [], 0, self.ids.tobytes()
        for sequence in sequences:
            for run in np.split(sequence.astype(self.ids.dtype), np.flatnonzero(sequence[:-1] == END) + 1):
                if len(run) < TELLING:
                    unchecked += len(run)
                    continue
                start = self._start(run, whole)
                if not np.array_equal(self.ids[start : start + len(run)], run):
                    raise MismatchError("gave tokens that no document has")
                if seen[start : start + len(run)].any():
                    raise MismatchError("gave some tokens twice")
                seen[start : start + len(run)] = True
                places.append(start)
        if unchecked > 0.01 * seen.sum():
            raise MismatchError("gave padding, or documents that were cut short")
        if not 0.35 < np.mean(np.diff(places) > 0) < 0.65:
            raise MismatchError("does not shuffle")

    def _start(self, run: np.ndarray, whole: bytes) -> int:
        if (start := self.starts.get(run[:TELLING].tobytes())) is not None:
            return start
        if (stop := self.stops.get(run[-TELLING:].tobytes())) is not None:
            return stop - len(run)
        return whole.find(run.tobytes()) // run.itemsize  # the middle of a long document
