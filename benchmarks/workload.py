"""What a workload declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.digest import Rows, whole_rows
from benchmarks.figure import Figure

Epochs = Callable[[int], Iterable[Mapping[str, Any]]]
Case = Callable[[Path], Epochs]
"""Gets the workload's folder, imports its library and builds what a training script builds once; none of that is timed.

It returns a function from an epoch's number to that epoch's batches, which is timed from the call to the last batch.
A batch maps names to anything that `numpy.asarray` takes. A case is sent to its process by pickle, so it is a
module's function, or a `partial` of one. A peer uses its own reader, shuffle and batching where it has them; a
loop that replaces them belongs under `by_hand`.
"""


@dataclass(frozen=True)
class Limit:
    """The part of an epoch that no loader can avoid, such as copying the bytes or decoding, done alone.

    `case` gets the workload's folder and, untimed, returns one call for each core. The calls are timed on threads.
    """

    summary: str
    case: Callable[[Path], Sequence[Callable[[], object]]]


@dataclass(frozen=True)
class Shares:
    """For a workload whose epochs are ranks, which read their shares from the buckets in its folder "store".

    Each side deals other rows to a rank, so the sides' values cannot be compared with each other.

    Args:
        check: Gets the folder and the batches of a side's first two ranks, and may raise `MismatchError`.
        figures: Gets the folder and each side's `Result`, by name.
    """

    check: Callable[[Path, list[dict[str, Any]]], None]
    figures: Callable[[Path, Mapping[str, Any]], Iterable[Figure]]


@dataclass(frozen=True)
class Workload:
    """One job, done by feedline and by each peer.

    Args:
        summary: The work of one epoch, in a line.
        write: Fills the empty folder that the cases get. With `real_files` it also gets that path.
        feedline: Our case, with default settings.
        peers: Other libraries' cases, by name. The ratio is to the fastest of them.
        by_hand: Loops that use no loader, by name: checked and shown for scale, but not part of the ratio.
        limit: What the machine allows, for scale.
        rows: A batch's rows as bytes, less whatever may rightly differ between sides, such as a random crop.
        shuffled: Whether each side must begin different epochs with different rows.
        packed: Whether rows share sequences, so that their count in a batch depends on each side's packing.
        shares: Set where an epoch is one rank's share of files in a store.
        target: The ratio that tuning aims for.
        real_files: A path under `--data` that the workload needs, and is skipped without.
    """

    summary: str
    write: Callable[..., None]
    feedline: Case
    peers: Mapping[str, Case]
    by_hand: Mapping[str, Case] = field(default_factory=dict)
    limit: Limit | None = None
    rows: Rows = whole_rows
    shuffled: bool = True
    packed: bool = False
    shares: Shares | None = None
    target: float | None = None
    real_files: str | None = None
