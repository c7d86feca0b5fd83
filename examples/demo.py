"""Show a batch, the rate, and the padding that buckets save.

python examples/demo.py [PATH]

PATH is anything that `feedline.read` takes. Without it, the rows are the source lines of Python's standard library.
"""

import sys
import sysconfig
import textwrap
import time
from pathlib import Path

import numpy as np

import feedline as fl

BATCH_SIZE = 32


def standard_library() -> fl.Dataset:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return fl.read(modules, fl.Lines()).filter(lambda row: row["text"].strip() != "")


def as_sequences(dataset: fl.Dataset) -> fl.Dataset | None:
    """The longest column of text or sequences, as `ids`. Text is tokenised into its UTF-8 bytes."""
    sample = dataset.take(range(min(len(dataset), 100)))
    sizes = {name: column.lengths.sum() for name, column in sample.items() if isinstance(column, fl.Ragged)}
    texts = [name for name, column in sample.items() if isinstance(column, list) and isinstance(column[0], str)]
    sizes |= {name: sum(len(text or "") for text in sample[name]) for name in texts}
    if not sizes:
        return None
    name = max(sizes, key=sizes.get)
    if name not in texts:
        return dataset.keep(name).map_batches(lambda batch: {"ids": batch[name]}).cache()

    def tokenize(batch):
        return {"ids": [np.frombuffer(text.strip().encode(), np.uint8) for text in batch[name]]}

    return dataset.keep(name).fill_missing({name: ""}).map_batches(tokenize).cache()


def show_batch(loader: fl.DataLoader) -> None:
    print("\nA shuffled batch:")
    with np.printoptions(threshold=8, edgeitems=3, linewidth=120):
        for name, column in next(iter(loader)).items():
            if isinstance(column, np.ndarray):
                print(f"{name}: {column.dtype} {column.shape}\n{column}")
            else:
                print(f"{name}: {textwrap.shorten(repr(column), 110)}")
    print()


def rows_per_second(loader: fl.DataLoader, rows: int) -> float:
    start = time.perf_counter()
    for _ in loader:
        pass
    return rows / (time.perf_counter() - start)


def padding_share(loader: fl.DataLoader) -> float:
    padding, positions = np.sum([(batch["mask"].sum(), batch["mask"].size) for batch in loader], axis=0)
    return padding / positions


def main(path: str | None = None) -> None:
    dataset = fl.read(path) if path else standard_library()
    print(f"{path or 'The standard library'}: {dataset}")

    sequences = as_sequences(dataset)
    if sequences is None:
        loader = fl.DataLoader(dataset, BATCH_SIZE, shuffle=True)
        show_batch(loader)
        print(f"shuffled: {rows_per_second(loader, len(dataset)):,.0f} rows/s; no column needs padding")
        return

    pad = {"ids": fl.Pad(0, padding_mask="mask")}
    shuffled = fl.DataLoader(sequences, BATCH_SIZE, shuffle=True, pad=pad)
    bucketed = fl.DataLoader(sequences, BATCH_SIZE, shuffle=True, pad=pad, bucket_by="ids")
    show_batch(shuffled)
    for name, loader in {"shuffled": shuffled, "bucketed": bucketed}.items():
        padding = padding_share(loader)
        print(f"{name}: {rows_per_second(loader, len(sequences)):12,.0f} rows/s, {padding:5.1%} padding")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (fl.FeedlineError, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
