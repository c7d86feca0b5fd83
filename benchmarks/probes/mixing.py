"""How many labels a batch holds, when one rank streams one large file that is sorted by label."""

import warnings
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import tables
from benchmarks.figure import Figure

ROWS, GROUP_ROWS, BATCH_SIZE, BUFFER = 1_000_000, 5000, 256, 10_000
LABELS, SEEDS = (10, 100), 3
OPEN_PIECES = 16  # feedline's most; Hugging Face's default is 10
NOISE = 1.1  # two orders that mix equally well differ by about this, over a few seeds
WHOLE, STEPS = '"files"', '"files" with steps'


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for suffix in ("parquet", "jsonl"):
        path = tables.save(pa.table({"row": np.arange(ROWS)}), folder / f"sorted.{suffix}", GROUP_ROWS)
        by_seed = [orders(path, seed) for seed in range(min(repeats, SEEDS))]
        for labels in LABELS:
            found = {side: np.mean([mixedness(each[side], labels) for each in by_seed]) for side in by_seed[0]}
            others = max(value for side, value in found.items() if side not in (WHOLE, STEPS))
            summary = f'{suffix} sorted by {labels} labels: the labels in a batch, of the best other side / of "files"'
            detail = "of a perfect shuffle's: " + ", ".join(f"{side} {value:.0%}" for side, value in found.items())
            yield Figure(summary, others / min(found[WHOLE], found[STEPS]), NOISE, detail)


def mixedness(rows: np.ndarray, labels: int) -> float:
    """The mean count of distinct labels in a batch, over that of a perfect shuffle. `rows` is an epoch's order."""

    def distinct(order: np.ndarray) -> float:
        batches = order[: len(order) // BATCH_SIZE * BATCH_SIZE].reshape(-1, BATCH_SIZE) * labels // len(order)
        return 1 + np.count_nonzero(np.diff(np.sort(batches))) / len(batches)

    return distinct(rows) / distinct(np.random.default_rng(0).permutation(len(rows)))


def orders(path: Path, seed: int) -> dict[str, np.ndarray]:
    import feedline as fl

    def ours(**options) -> np.ndarray:
        return order_of(
            fl.DataLoader(fl.stream(path), BATCH_SIZE, shuffle=True, seed=seed, shuffle_buffer=BUFFER, **options)
        )

    found = {
        WHOLE: ours(shard_by="files"),
        STEPS: ours(shard_by="files", steps=-(-ROWS // BATCH_SIZE)),
        '"rows"': ours(),
    }
    if find_spec("datasets"):
        import datasets

        builder = "parquet" if path.suffix == ".parquet" else "json"
        rows = datasets.load_dataset(builder, data_files=str(path), split="train", streaming=True)
        for side, shards in {"HF datasets": rows, "HF after reshard": rows.reshard()}.items():
            shuffled = shards.with_format("arrow").shuffle(
                seed, buffer_size=BUFFER, max_buffer_input_shards=OPEN_PIECES
            )
            found[side] = order_of(shuffled.iter(BUFFER))
    return found


def order_of(batches: Iterable) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*need the count of rows")
        rows = np.concatenate([np.asarray(batch["row"]) for batch in batches])[:ROWS]
    tables.check_rows(len(rows), int(rows.sum()), ROWS)
    return rows
