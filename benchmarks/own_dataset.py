"""A user's own Dataset class, served by loaders that call it a row at a time."""

from collections import deque
from collections.abc import Callable
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from time import thread_time

import numpy as np

from benchmarks.workload import Epochs, Limit, Workload

BATCH_SIZE = 64


class Rows:
    """Each row costs `seconds` of Python, counted on the thread's own clock so that sharing a core gains nothing."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.x, self.labels = np.load(folder / "x.npy"), np.load(folder / "labels.npy").tolist()
        self.seconds = seconds

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> dict:
        if self.seconds:
            end = thread_time() + self.seconds
            while thread_time() < end:
                pass
        return {"x": self.x[index], "label": self.labels[index]}


def write(rows: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    np.save(folder / "x.npy", rng.standard_normal((rows, 128), np.float32))
    np.save(folder / "labels.npy", rng.integers(10, size=rows))


def with_data_loader(module: str, name: str, workers: int, seconds: float, folder: Path, **options) -> Epochs:
    loader_type = getattr(import_module(module), name)
    import_module("torch").set_num_threads(1)  # its thread pool only slows operations this small
    loader = loader_type(Rows(folder, seconds), BATCH_SIZE, shuffle=True, num_workers=workers, **options)
    return lambda epoch: loader


def with_grain(workers: int, seconds: float, folder: Path) -> Epochs:
    """Without its reading threads, which only queue for the GIL on rows that are in memory."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    rows = grain.MapDataset.source(Rows(folder, seconds))

    def epoch(number: int):
        batches = rows.shuffle(seed=number).batch(BATCH_SIZE).to_iter_dataset(grain.ReadOptions(0, 0))
        return batches.mp_prefetch(grain.MultiprocessingOptions(workers)) if workers else batches

    return epoch


def by_hand(seconds: float, folder: Path) -> Epochs:
    rows = Rows(folder, seconds)

    def epoch(number: int):
        order = np.random.default_rng(number).permutation(len(rows)).tolist()
        for start in range(0, len(order), BATCH_SIZE):
            batch = [rows[index] for index in order[start : start + BATCH_SIZE]]
            yield {name: np.array([row[name] for row in batch]) for name in ("x", "label")}

    return epoch


def fetch_rows(workers: int, seconds: float, folder: Path) -> list[Callable[[], None]]:
    """In as many processes as the loaders have."""
    rows, parts = Rows(folder, seconds), max(1, workers)
    order = np.random.default_rng(0).permutation(len(rows)).tolist()

    def fetch(part: int) -> None:
        deque(map(rows.__getitem__, order[part::parts]), maxlen=0)

    def in_processes() -> None:
        processes = [get_context("fork").Process(target=fetch, args=(part,)) for part in range(parts)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()

    return [in_processes if workers else partial(fetch, 0)]


def own_dataset_workload(rows: int, workers: int, seconds: float, target: float) -> Workload:
    """The peers keep their workers between epochs where they can. feedline has the defaults, and starts them anew."""
    kept = {"persistent_workers": True} if workers else {}
    cost = f", {seconds * 1e6:.0f} µs of Python each" if seconds else ""
    return Workload(
        summary=f"{rows // 1000}k rows of a user's Dataset, float32[128] and int{cost}; batch 64, {workers} workers",
        write=partial(write, rows),
        feedline=partial(with_data_loader, "feedline.torch", "DataLoader", workers, seconds),
        peers={
            "torch": partial(with_data_loader, "torch.utils.data", "DataLoader", workers, seconds, **kept),
            "torchdata": partial(
                with_data_loader, "torchdata.stateful_dataloader", "StatefulDataLoader", workers, seconds, **kept
            ),
            "Grain": partial(with_grain, workers, seconds),
        },
        by_hand={"a plain loop": partial(by_hand, seconds)},
        limit=Limit("calling the Dataset alone", partial(fetch_rows, workers, seconds)),
        target=target,
    )
