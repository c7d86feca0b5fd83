"""What to call instead, for the methods and arguments that other libraries have."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

P = ParamSpec("P")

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
    "cache column select split to_arrow train_test_split": "That needs rows by index, which fl.read gives.",
    "windows": "They need rows by index, which fl.read gives, also of large files. To cut up sequences, use pack.",
}
_OF_PYTORCHS_LOADER = {
    "dataset": "Give it as the first argument.",
    "sampler": "The rows are chosen by shuffle, weights and shard.",
    "batch_sampler": "The batches are chosen by bucket_by, max_tokens and group_by.",
    "generator": "The order is chosen by seed.",
    "pin_memory pin_memory_device": 'With output="torch" and a device, the batches are moved there.',
    "prefetch_factor": "Use prefetch.",
    "in_order multiprocessing_context persistent_workers timeout worker_init_fn": "Leave it out.",
}


def absent(source: Any, name: str, kind: str) -> AttributeError:
    """`kind` is "Dataset" or "Stream", since the source's own class is one that the user has never heard of."""
    known = _OF_ANY_SOURCE | (_OF_A_DATASET if kind == "Dataset" else _OF_A_STREAM)
    advice = [text for names, text in known.items() if name in names.split()]
    return AttributeError(" ".join([f"a {kind} has no attribute {name!r}.", *advice]), name=name, obj=source)


def refusing_pytorchs_arguments(init: Callable[P, None]) -> Callable[P, None]:
    """For our loader's `__init__`, whose signature stays as it is."""

    @functools.wraps(init)
    def checked(*args: P.args, **kwargs: P.kwargs) -> None:
        for names, advice in _OF_PYTORCHS_LOADER.items():
            for name in kwargs.keys() & names.split():
                raise TypeError(
                    f"fl.DataLoader got an unexpected keyword argument {name!r}. {advice} Or use "
                    "feedline.torch.DataLoader, which takes all of PyTorch's arguments."
                )
        init(*args, **kwargs)

    return checked
