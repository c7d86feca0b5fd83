"""The last of 1,024 ranks, with `shard_by="files"` over 100,000 Parquet files in a store that have a manifest."""

import pickle
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import store, tables
from benchmarks.digest import MismatchError
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

BY_NAME_ONLY = True  # it makes 300,000 files and links
FILES, RANKS, ROWS_EACH, BATCH_SIZE = 100_000, 1024, 100, 256
PLAN_SECONDS = 2
GROUP_ROWS, MEMORY_STEPS = 4000, 400


class Pass(NamedTuple):
    """From building a loader to closing it, by `time.time`; and the files whose rows it gave."""

    start: float
    stop: float
    own: set[str]

    def requests(self, log: list[store.Served]) -> list[store.Served]:
        """Those for data files."""
        during = (request for request in log if self.start <= request.arrived <= self.stop)
        return [request for request in during if request.path and request.path.endswith(".parquet")]


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    write_numbered(folder / "numbered", FILES)
    with store.serving(folder) as requests:
        with fresh_process() as process:
            listing, passes = process.submit(run_passes, "numbered", FILES, RANKS).result()
        log = requests()
        for name, one in passes.items():
            made = one.requests(log)
            seconds = min(each.arrived for each in made if each.path in one.own - {made[0].path}) - one.start
            detail = f"{seconds:.2f} s, after {listing:.1f} s to list the files"
            yield Figure(f"{name}: planning / {PLAN_SECONDS} s", seconds / PLAN_SECONDS, 1, detail)
            others = {each.path for each in made} - one.own
            detail = f"{len(others)}, beside {len(one.own)} of its own; {len(made)} requests"
            yield Figure(f"{name}: other ranks' files requested / the 1 sampled for types", len(others), 1, detail)

        peaks, sizes = [], []
        for rows in (50 * GROUP_ROWS, 500 * GROUP_ROWS):  # both are more than is fetched ahead of an open piece
            sizes.append(FILES * write_links(folder / f"links{rows}", FILES, rows))
            with fresh_process() as process:
                peaks.append(process.submit(peak_memory, f"links{rows}").result())
    for name, (small, large) in zip(("whole epochs", "steps"), zip(*peaks, strict=True), strict=True):
        summary = f"{name}: peak memory, {sizes[1] / 1e9:,.0f} GB of files / {sizes[0] / 1e9:,.0f} GB"
        yield Figure(summary, large / small, 1.1, f"{large / 1e6:.0f} MB / {small / 1e6:.0f} MB")


def name_of(number: int) -> str:
    return f"{number:06}.parquet"


def write_numbered(bucket: Path, files: int) -> None:
    """The column "row" numbers all their rows. They are copies of one file but for those bytes, which is quicker."""
    rows, sink = np.arange(ROWS_EACH), pa.BufferOutputStream()
    pq.write_table(pa.table({"row": rows}), sink, compression="none", use_dictionary=False, write_statistics=False)
    head, tail = sink.getvalue().to_pybytes().split(rows.tobytes())
    bucket.mkdir()
    for number in range(files):
        (bucket / name_of(number)).write_bytes(head + (rows + number * ROWS_EACH).tobytes() + tail)
    write_manifest(bucket, files)


def write_links(bucket: Path, files: int, rows: int) -> int:
    """All to one file, whose size it returns."""
    file = tables.save(tables.texts(rows), bucket.with_suffix(".parquet"), GROUP_ROWS)
    bucket.mkdir()
    for number in range(files):
        (bucket / name_of(number)).symlink_to(file)
    write_manifest(bucket, files)
    return file.stat().st_size


def write_manifest(bucket: Path, files: int) -> None:
    """What `feedline index` would write, from one footer, since all files have the same."""
    import feedline as fl
    from feedline.formats.pieces import cutter, manifest
    from feedline.formats.pieces.files import cutter_of
    from feedline.storage.file import File

    first = File.at(str(bucket / name_of(0)))
    pieces = cutter.table_of(cutter_of(fl.Parquet(), [first] * files).counted(0))
    table = np.tile(pieces, (files, 1))
    table[:, cutter.FILE] = np.repeat(np.arange(files), len(pieces))
    names, format = list(map(name_of, range(files))), manifest.format_text(fl.Parquet())
    (bucket / manifest.NAME).write_bytes(manifest.Manifest(format, names, [first.size] * files, table).to_bytes())


def stream_of(bucket: str):
    import feedline as fl

    return fl.stream(f"s3://{bucket}/*.parquet", storage_options=store.storage_options())


def loader_of(stream, rank: int, ranks: int, steps: int | None):
    import feedline as fl

    sharing = {"shard": (rank, ranks), "shard_by": "files"} | ({"steps": steps, "gather_state": False} if steps else {})
    return fl.DataLoader(stream, BATCH_SIZE, shuffle=True, **sharing)


def run_passes(bucket: str, files: int, ranks: int) -> tuple[float, dict[str, Pass]]:
    """The seconds that listing took, and the last rank's passes. `steps` cover most of a lap, and so all its files."""
    start = time.time()
    stream = stream_of(bucket)
    listing = time.time() - start
    steps = int(0.9 * files * ROWS_EACH / (ranks * BATCH_SIZE))

    def state_after_a_step(rank: int, world: int, steps: int | None) -> dict:
        with loader_of(stream, rank, world, steps) as loader:
            next(iter(loader))
            return loader.state_dict()

    def last_rank(steps: int | None, state: dict | list | None = None) -> Pass:
        copy = pickle.loads(pickle.dumps(stream))  # which has learned nothing from the earlier loaders
        start = time.time()
        with loader_of(copy, ranks - 1, ranks, steps) as loader:
            if state:
                loader.load_state_dict(state)
            rows = np.concatenate([batch["row"] for batch in loader])
        if len(np.unique(rows)) < len(rows):
            raise MismatchError("a rank gave a row twice")
        return Pass(start, time.time(), {f"{bucket}/{name_of(number)}" for number in np.unique(rows // ROWS_EACH)})

    # With `steps` each rank has its own state, and so each old one has to run.
    shared, own = state_after_a_step(0, ranks - 1, None), [state_after_a_step(rank, 2, steps) for rank in range(2)]
    return listing, {
        "whole epochs": last_rank(None),
        f"whole epochs, resumed from {ranks - 1:,} ranks": last_rank(None, shared),
        "steps": last_rank(steps),
        "steps, resumed from 2 ranks": last_rank(steps, own),
    }


def peak_memory(bucket: str) -> list[int]:
    """Of the whole process, sampled at each step: in a whole epoch, and then with `steps`."""
    stream, process, peaks = stream_of(bucket), psutil.Process(), []
    for steps in (None, MEMORY_STEPS):
        with loader_of(stream, RANKS - 1, RANKS, steps) as loader:
            peaks.append(max(process.memory_info().rss for _ in islice(loader, MEMORY_STEPS)))
    return peaks
