"""Where a loader is."""

from typing import Any, NamedTuple


class Position(NamedTuple):
    """`step` batches of the pass `epoch` have been handed out.

    `row` counts the rows that all ranks have consumed: in this epoch, or ever if the loader has `steps`.
    For a Stream, `block` says how to read again the block that holds that row; None is its start.
    """

    epoch: int = 0
    step: int = 0
    row: int = 0
    block: dict[str, Any] | None = None
