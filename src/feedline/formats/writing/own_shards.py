"""Writing with `shard_by="files"`: one worker reads, transforms and writes each shard, and a restart keeps it.

Finished shards wait in a hidden folder beside the target, which is named for the rows and the format. Each has a
receipt there, and counts as finished only while its files have the sizes that the receipt lists.
"""

import json
import re
import secrets
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

from feedline.data.dataset import Dataset
from feedline.data.identity import digest, spelled
from feedline.data.progress import progress
from feedline.data.shares.building import own_chunks, refusal
from feedline.data.stream import Stream
from feedline.data.streams.derived import Repeated
from feedline.data.streams.signature import signature_of
from feedline.errors import DataError, WorkerError, quoted, warn
from feedline.executors.ahead import ahead, stoppable
from feedline.executors.executor import Pending, Workers
from feedline.executors.seeding import seed_globals
from feedline.formats.writing.blocks import Blocks, blocks_of, computed_from_chunks, computed_here, require_columns
from feedline.formats.writing.dealing import deal
from feedline.formats.writing.encoders import Encoder, OutputFile
from feedline.formats.writing.target import Target
from feedline.storage.destination import Destination

T = TypeVar("T")

VERSION = 1  # of a receipt
NOTE = "README"
NOTE_TEXT = (
    "feedline keeps finished shards here until all are whole. If no job is writing them, it is safe to delete.\n"
)


@dataclass(frozen=True)
class Receipt:
    """What is known of a finished shard. One with no rows has no files yet, since it cannot know their columns."""

    rows: int
    files: dict[str, int]  # the bytes of each
    columns: list[Any]
    types: dict[str, str]

    def written(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1)

    @classmethod
    def found(cls, kept: Destination, shard: str) -> "Receipt | None":
        """None unless the shard is there, and whole."""
        name = _receipt_name(shard)
        if name not in kept.sizes:
            return None
        try:
            fields = json.loads(kept.read(name))
            if (version := fields["version"]) > VERSION:
                problem = f"these shards have format version {version}, from a newer release. Upgrade feedline."
                raise DataError(problem, path=kept.shown(name))
            receipt = cls(**{name: value for name, value in fields.items() if name != "version"})
            return receipt if receipt.files.items() <= kept.sizes.items() else None
        except (ValueError, KeyError, TypeError, AttributeError):  # a kill has cut it short
            return None


def _receipt_name(shard: str) -> str:
    return f"{shard}.receipt"


@dataclass(frozen=True)
class ShardWriter:
    """What each worker is given, once. `kept` is the hidden folder."""

    rows: Dataset | Stream
    target: Target
    kept: Destination

    def write(self, number: int) -> Receipt:
        shard = self.target.shards[number]
        try:
            self.kept.read(NOTE)
        except FileNotFoundError:
            raise WorkerError(
                f"a worker cannot see {self.kept.shown(NOTE)}. Write to a store, or to a folder that all nodes share."
            ) from None
        rows, blocks = self._share(number)
        with closing(blocks):
            if (first := next(blocks, None)) is None:
                return self._noted(shard, Receipt(0, {}, [], {}))
            columns, waiting = list(first.columns.data), [first]
            del first  # or it would be held until the shard is whole

            def whole() -> Blocks:
                yield waiting.pop()
                yield from blocks

            with self._making(shard) as (encoder, output, sizes):
                count = deal(rows, whole(), encoder, [output])
        return self._noted(shard, Receipt(count, sizes, columns, encoder.types()))

    def write_empty(self, numbers: list[int], like: int) -> None:
        """Files with no rows, and with the columns of the shard `like`."""
        with closing(self._share(like)[1]) as blocks:
            columns = next(blocks).columns
        for number in numbers:
            with self._making(self.target.shards[number]) as (encoder, output, _):
                encoder.prepare(columns)
                encoder.finish(output)
                output.save(last=True)

    def _share(self, number: int) -> tuple[Dataset | Stream, Blocks]:
        rows, shards = self.rows, len(self.target.shards)
        if isinstance(rows, Stream):
            return rows, blocks_of(computed_from_chunks(own_chunks(rows, number, shards), rows))
        own = rows[number * len(rows) // shards : (number + 1) * len(rows) // shards]
        return own, blocks_of(computed_here(own, 1))

    @contextmanager
    def _making(self, shard: str) -> Iterator[tuple[Encoder, OutputFile, dict[str, int]]]:
        """The dict gets the sizes of the shard's files, once they are made."""
        names, sizes = self.target.files_of(shard), dict[str, int]()
        with (
            self.kept.at(shard).staged(names) as folder,
            closing(self.target.encoder(self.rows._traits)) as encoder,
        ):
            yield encoder, self.target.output(folder, shard), sizes
            sizes.update({name: (folder / name).stat().st_size for name in names})

    def _noted(self, shard: str, receipt: Receipt) -> Receipt:
        _put(self.kept, _receipt_name(shard), receipt.written())
        return receipt


def _put(kept: Destination, name: str, text: str) -> None:
    with kept.at(name).staged([name]) as folder:
        (folder / name).write_text(text, encoding="utf-8")


def write_own_shards(rows: Dataset | Stream, target: Target, workers: Workers, key: str | None) -> int:
    """Returns the count of rows."""
    if isinstance(rows, Stream):
        _refuse_unshared(rows)
    destination, name = target.destination, target.destination.name
    signature, needs_key = signature_of(rows)
    lasts = key is not None or not needs_key
    tag = digest(signature, key, spelled(target.format), target.compression, len(target.shards))
    folder = f".{name}.{tag if lasts else secrets.token_hex(len(tag) // 2)}.shards"
    with destination.locked():
        for entry in destination.at(name).entries:
            if entry != folder and re.fullmatch(rf"\.{re.escape(name)}\.[0-9a-f]+\.shards", entry):
                destination.at(entry, NOTE).remove_folder()  # of other rows, so nothing will find it again
        kept = destination.at(folder, NOTE)
        found = {number: Receipt.found(kept, shard) for number, shard in enumerate(target.shards)}
        receipts = {number: receipt for number, receipt in found.items() if receipt is not None}
        try:
            _put(kept, NOTE, NOTE_TEXT)
            _write_missing(ShardWriter(rows, target, kept.at(NOTE)), workers, receipts)
            destination.take(kept, target.files)
        except BaseException as error:
            with suppress(OSError):
                now = kept.at(NOTE)
                if lasts and not now.sizes.keys().isdisjoint(target.files):
                    error.add_note(f"The finished shards are kept in {destination.shown(folder)}, for the same call.")
                else:
                    now.remove_folder()
            raise
        kept.remove_folder()
    return sum(receipt.rows for receipt in receipts.values())


def _refuse_unshared(stream: Stream) -> None:
    problem = refusal(stream, endless=True)
    if any(isinstance(node, Repeated) for node in stream._walk(lambda node: isinstance(node, Stream))):
        problem = 'a shard is one pass over its pieces. Leave repeat out, or use shard_by="rows".'
    if problem:
        raise ValueError(f'shard_by="files" cannot write this stream: {problem}')


def _write_missing(writer: ShardWriter, workers: Workers, receipts: dict[int, Receipt]) -> None:
    """Make each shard that has no receipt, and add its own."""
    target, said = writer.target, set[str]()
    stopped: list[bool] = []

    def submit(call: Callable[[], T], number: int) -> Pending[tuple[T, list[str]]]:
        run = partial(_remotely, call, number) if workers.remote else partial(_here, call, stopped)
        return executor.submit(run, f"the shard {target.shards[number]}")

    def result(job: Pending[tuple[T, list[str]]]) -> T:
        value, messages = job.result()
        for message in set(messages) - said:
            said.add(message)
            warn(message)
        return value

    missing = [number for number in range(len(target.shards)) if number not in receipts]
    # Ray would run every call that it has cores for. Other workers take one after another from a queue.
    depth = max(0, workers.count - 1) if workers.kind == "ray" or not workers.count else len(missing)
    with (
        closing(workers.start([writer])) as executor,
        progress(f"writing {target.shown}", len(target.shards)) as advance,
    ):
        try:
            advance(len(receipts))
            jobs = ((number, submit(partial(ShardWriter.write, writer, number), number)) for number in missing)
            for number, job in ahead(jobs, lambda: depth):
                receipts[number] = result(job)
                advance(1)
            like = _compared(receipts, target)
            if empty := sorted(number for number, receipt in receipts.items() if not receipt.rows):
                result(submit(partial(ShardWriter.write_empty, writer, empty, like), empty[0]))
                warn(
                    f"{len(empty):,} of {len(receipts):,} shards have no rows, such as {target.shards[empty[0]]}, and "
                    "some programs cannot open such a file. Ask for fewer shards."
                )
        finally:
            stopped.append(True)


def _here(call: Callable[[], T], stopped: list[bool]) -> tuple[T, list[str]]:
    with stoppable(lambda: bool(stopped)):  # a thread cannot be killed, and a shard may take hours
        return call(), []


def _remotely(call: Callable[[], T], number: int) -> tuple[T, list[str]]:
    """The result, and the warnings, which nobody would see in a worker."""
    seed_globals(number)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        value = call()
    return value, [str(found.message) for found in caught if found.category is UserWarning]


def _compared(receipts: dict[int, Receipt], target: Target) -> int:
    """Check that the shards agree, since no worker saw another's rows. Returns the first that has rows."""
    filled = sorted(number for number, receipt in receipts.items() if receipt.rows)
    if not filled:
        raise DataError("nothing was written, since the source has no rows.", path=target.shown)
    first = receipts[filled[0]]
    for number in filled:
        require_columns(first.columns, receipts[number].columns)
    for number in filled:
        for name, kind in receipts[number].types.items():
            if kind != first.types.get(name, kind):
                warn(
                    f"the column {quoted(name)} is {first.types[name]} in {target.shards[filled[0]]}, but {kind} in "
                    f"{target.shards[number]}. For one type in all shards, cast it before writing."
                )
                return filled[0]
    return filled[0]
