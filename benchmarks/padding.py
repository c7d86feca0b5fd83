"""The job of the padding workloads: sentences to int64 `ids`, a `mask` that is True on padding, and `label`."""

import numpy as np

from benchmarks.digest import MismatchError


def pad_flat(ids: np.ndarray, lengths: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Pad with no Python a row. For the peers that have no padding of their own, this is the quickest."""
    real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros(real.shape, np.int64)
    padded[real] = ids
    return {"ids": padded, "mask": ~real, "label": labels}


def pad_rows(rows, labels) -> dict[str, np.ndarray]:
    return pad_flat(np.concatenate(rows), np.fromiter(map(len, rows), np.int64), np.asarray(labels))


def pad_table(table) -> dict[str, np.ndarray]:
    ids = table["ids"].combine_chunks()
    offsets = ids.offsets.to_numpy()
    return pad_flat(ids.flatten().to_numpy(), offsets[1:] - offsets[:-1], table["label"].to_numpy())


def unpadded_rows(batch: dict[str, np.ndarray]) -> list[bytes]:
    """A batch's width depends on which rows met in it, so check the padding here and compare the rows without it."""
    ids, mask, labels = batch["ids"], batch["mask"], batch["label"]
    lengths = np.count_nonzero(ids, axis=1)
    if not np.array_equal(mask, np.arange(lengths.max()) >= lengths[:, None]) or not np.array_equal(mask, ids == 0):
        raise MismatchError("a batch is not padded on the right with zeros to its longest row, under a matching mask")
    return [label.tobytes() + row[:length].tobytes() for row, length, label in zip(ids, lengths, labels, strict=True)]
