"""The states of ranks that each have their own, as with `shard_by="files"` and `steps`: gathering and choosing them.

A stored block is `{"world": count of ranks, "ranks": [[rank, its count of rows, its cursor's state as text], ...]}`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.data.shares.cursor import State
from feedline.errors import StateError, quoted
from feedline.loader import ranks
from feedline.loader.state import Position
from feedline.plan.batching import Shard

SHARED_CHARACTERS = 40  # a longer list is written once, however often a state has it


@dataclass(frozen=True)
class Gather:
    """`wanted` is the loader's `gather_state`, and `group` the ProcessGroup that it got as `shard`."""

    wanted: bool | None
    group: Any = None

    def require(self, shard: Shard) -> None:
        if self.wanted is None and shard.world > 1:
            raise ValueError(
                'with shard_by="files" and steps, each rank has a state of its own, and a checkpoint needs them all. '
                "Give the loader gather_state=True, and call state_dict() on every rank, as trainers do; or "
                "gather_state=False, and save each rank's state yourself."
            )

    def of_all(self, own: Any) -> list[Any]:
        """What each process gives. Every one must call it."""
        if (distributed := ranks.started_torch()) is not None:
            found: list[Any] = [None] * distributed.get_world_size(self.group)
            distributed.all_gather_object(found, own, self.group)
            return found
        if ranks.started_jax() is not None:
            from jax.experimental.multihost_utils import process_allgather

            text = np.frombuffer(json.dumps(own).encode(), np.uint8)
            padding = int(process_allgather(np.int32(len(text))).max()) - len(text)
            texts = process_allgather(np.pad(text, (0, padding), constant_values=ord(" ")))
            return [json.loads(each.tobytes()) for each in texts]
        raise ValueError(
            "gather_state=True gathers through torch.distributed or jax.distributed, and neither has been started. "
            "Start one; or give gather_state=False, and load the list of all ranks' states."
        )


def stored(position: Position, state: State, shard: Shard, gather: Gather) -> Position:
    own = Position(*position[:2], 0, {"world": shard.world, "ranks": [[shard.rank, position.row, _text(state)]]})
    if not gather.wanted or shard.world == 1:
        return own
    merged = _merged([Position(*each) for each in gather.of_all(list(own))])
    _require_all(merged)
    return merged


class Restored(NamedTuple):
    """`states` has only this rank's; or on `other_ranks`, those of all the old ones, to be dealt again."""

    position: Position
    states: list[State]
    other_ranks: bool


def restored(positions: Sequence[Position], shard: Shard) -> Restored:
    merged = _merged(positions)
    assert merged.block is not None
    world, entries = merged.block["world"], merged.block["ranks"]
    if world == shard.world and len(positions) == len(entries) == 1 and entries[0][0] != shard.rank:
        raise StateError(
            f"this is the state of rank {entries[0][0]}, and this loader is rank {shard.rank}. Give each rank its own, "
            "or the list of all. To keep one state for all, save it from a loader with gather_state=True."
        )
    if world != shard.world or len(entries) > 1:
        _require_all(merged)
    if world == shard.world:
        [(row, text)] = [(row, text) for rank, row, text in entries if rank == shard.rank]
        return Restored(merged._replace(row=row), [_state(text)], False)
    # No rank's count of rows may go back, since the random numbers of `batch_fn` depend on it.
    position = merged._replace(row=max(row for _, row, _ in entries))
    return Restored(position, [_state(text) for _, _, text in entries], True)


def _merged(positions: Sequence[Position]) -> Position:
    entries: dict[int, list[Any]] = {}
    places = {(position.epoch, position.step, (position.block or {})["world"]) for position in positions}
    if len(places) > 1:
        found = "; ".join("step {1} of pass {0} on {2} ranks".format(*place) for place in sorted(places)[:3])
        raise StateError(f"these states are from different steps: {found}. Save every rank's after the same step.")
    for position in positions:
        for entry in (position.block or {})["ranks"]:
            if entries.setdefault(entry[0], entry) != entry:  # the processes of one model may be the same rank
                raise StateError(f"there are two different states of rank {entry[0]}. Give those of one checkpoint.")
    [(epoch, step, world)] = places
    return Position(epoch, step, 0, {"world": world, "ranks": [entries[rank] for rank in sorted(entries)]})


def _require_all(merged: Position) -> None:
    assert merged.block is not None
    if lacking := sorted(set(range(merged.block["world"])) - {entry[0] for entry in merged.block["ranks"]}):
        raise StateError(
            f"there were {merged.block['world']} ranks, and the states of {quoted(lacking, 80)} are missing, so their "
            "rows would be lost. Give load_state_dict the list of all ranks' states, or one state that was saved with "
            "gather_state=True."
        )


def _text(state: State) -> str:
    """A JSON list that ends with the state. In each item, `{"#": n}` stands for the earlier item `n`."""
    numbers: dict[str, int] = {}
    seen: dict[int, str] = {}

    def written(value: Any) -> str:
        if not isinstance(value, list | tuple):
            return json.dumps(value, separators=(",", ":"))
        if id(value) not in seen:
            text = f"[{','.join(map(written, value))}]"
            long = len(text) > SHARED_CHARACTERS
            seen[id(value)] = f'{{"#":{numbers.setdefault(text, len(numbers))}}}' if long else text
        return seen[id(value)]

    last = written(state)
    return f"[{','.join([*numbers, last])}]"


def _state(text: str) -> State:
    items: list[Any] = []

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolved, value))
        return items[value["#"]] if isinstance(value, dict) and "#" in value else value

    for item in json.loads(text):
        items.append(resolved(item))
    return items[-1]
