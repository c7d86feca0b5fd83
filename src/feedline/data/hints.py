"""What to call instead, for the methods that other libraries have."""

from typing import Any

_OF_ANY_SOURCE = {
    "shuffle shuffled": "The loader shuffles: fl.DataLoader(source, batch_size, shuffle=True).",
    "batch batched": "The loader makes the batches: fl.DataLoader(source, batch_size).",
    "padded_batch": "The loader pads: fl.DataLoader(source, batch_size, pad=0).",
    "shard": 'The loader shards: fl.DataLoader(source, batch_size, shard="auto").',
    "prefetch": "The loader prefetches unasked.",
    "set_format with_format": 'The loader converts: fl.DataLoader(source, batch_size, output="torch").',
    "remove_columns select_columns": "Name the columns to keep, keep(*names), or to leave out, drop(*names).",
    "rename_column rename_columns": "Use rename({old: new}).",
    "column_names": "Use columns.",
}
_OF_A_DATASET = {
    "limit head skip": "Take a slice, such as ds[:100].",
    "repeat": "Each pass over a loader is the next epoch, and DataLoader(steps=...) runs on across epochs.",
    "train_test_split": "Use split([0.9, 0.1]).",
}
_OF_A_STREAM = {
    "take head": "For the first rows, use limit(n).",
    "origin": "Its rows have no indices. Ask the loader: loader.origins(step).",
    "skipped": 'A loader skips bad records, and lists them: fl.DataLoader(..., on_error="skip").skipped.',
    "cache column select split train_test_split": "That needs rows by index, which fl.read gives.",
    "windows": "They need rows by index, which fl.read gives, also of large files. To cut up sequences, use pack.",
}


def absent(source: Any, name: str, kind: str) -> AttributeError:
    """`kind` is "Dataset" or "Stream", since the source's own class is one that the user has never heard of."""
    known = _OF_ANY_SOURCE | (_OF_A_DATASET if kind == "Dataset" else _OF_A_STREAM)
    advice = [text for names, text in known.items() if name in names.split()]
    return AttributeError(" ".join([f"a {kind} has no attribute {name!r}.", *advice]), name=name, obj=source)
