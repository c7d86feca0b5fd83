"""Dealing blocks of rows to the files that one thread writes."""

from contextlib import AbstractContextManager, closing
from itertools import accumulate, pairwise

from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import Table
from feedline.data.origins import Origins
from feedline.data.stream import Stream
from feedline.data.streams.chunks import Chunk
from feedline.formats.writing.blocks import Blocks, Computed
from feedline.formats.writing.encoders import Encoder, OutputFile, counting_from, rows_of


def deal(rows: Dataset | Stream, blocks: Blocks, encoder: Encoder, outputs: list[OutputFile]) -> int:
    """Write the blocks of these rows, and return how many there were. With fewer than files, those stay unfinished."""
    total = len(rows) if isinstance(rows, Dataset) else None
    done = finished = 0

    def finish(stop: int) -> int:
        for output in outputs[finished:stop]:
            encoder.finish(output)
            output.save(last=True)
        return max(finished, stop)

    with closing(blocks):
        for block, origins in blocks:
            encoder.prepare(block)
            for number, (start, stop) in enumerate(pairwise(_shard_edges(done, len(block), total, len(outputs)))):
                if start < stop:
                    finished = finished if total is None else finish(number)
                    with _pointing(rows, Computed(block, origins), done), counting_from(start):
                        encoder.add(rows_of(block, start, stop), outputs[number])
                    outputs[number].save()
            done += len(block)
    if done >= len(outputs):
        finish(len(outputs))
    return done


def _shard_edges(done: int, count: int, total: int | None, shards: int) -> list[int]:
    """Where each shard's part of the next `count` rows begins. With no `total`, every shard gets an even share."""
    if total is not None:
        return [min(count, max(0, number * total // shards - done)) for number in range(shards + 1)]
    shares = (len(range(number, done + count, shards)) - len(range(number, done, shards)) for number in range(shards))
    return list(accumulate(shares, initial=0))


def _pointing(rows: Dataset | Stream, block: Computed, first: int) -> AbstractContextManager[None]:
    """Makes an error about a row of the block say where that came from. `first` rows came before the block."""
    if isinstance(rows, Dataset):
        return blaming.pointing(rows, range(first, len(rows)))
    chunk = Chunk(Table(block.columns), first, lambda indices: Origins.joined(block.origins).take(indices))
    return blaming.pointing(chunk, range(len(chunk)))
