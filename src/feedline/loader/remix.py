"""Going on from a state whose mix had other weights or sources: `load_state_dict(strict=False)`.

The rows that the old mix has given to an open window come first, in their old order, and the new weights apply after
them. So each source goes on where it stopped.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feedline.data.history import ChangedMix, History
from feedline.data.outline import MixOutline, chain_of, outermost_mix
from feedline.data.source import Source
from feedline.data.streams import cursors
from feedline.data.streams.derived import Filtered, Limited, Repeated, Transformed
from feedline.data.streams.meter import Meter
from feedline.data.streams.mixed import MixedStream
from feedline.errors import StateError, quoted
from feedline.loader.planners.dataset import DatasetPlanner
from feedline.loader.planners.files import LapPlanner
from feedline.loader.planners.planner import Planner
from feedline.loader.planners.stream import StreamPlanner
from feedline.loader.state import Position, Saved
from feedline.loader.tally import MixPlace, place_of
from feedline.plan.batching import Shard
from feedline.plan.blend import POSITIONS

KEEP = "keep the source with a weight of 0, and remove it at a later checkpoint"
LOST = (
    "The rows that were read ahead with those of a removed source cannot be made again, and are passed over: the rest "
    f"of the open shuffle window, and of the documents that pack or flat_map had begun. To lose none, {KEEP}."
)


class Remixed(NamedTuple):
    history: History
    planner: Planner
    position: Position
    note: str  # for the warning


def remixed(
    states: Sequence[Saved], source: Source, planner: Planner, plan: Callable[[Source], Planner], shard: Shard
) -> Remixed:
    """`source` and `planner` are the new loader's, and `plan` makes its planner for another source."""
    saved = states[0]
    if isinstance(planner, LapPlanner):
        history = _history(saved, source, None)
        planner = plan(history.applied_to(source))
        assert isinstance(planner, LapPlanner)
        position, lost = planner.remixed([each.position for each in states], shard)
        return Remixed(history, planner, position, LOST if lost else "")
    if (place := place_of(saved.position)) is None:
        raise StateError(
            "the mix has changed, and this state was saved before its loader had read anything, so it does not tell "
            "where the sources stopped. Load it into the loader as it was, take a step, and save a state there."
        )
    history = _history(saved, source, place)
    changed = history.applied_to(source)
    planner = plan(changed)
    if isinstance(planner, StreamPlanner):
        known = {entry[0] for entry in saved.history.removed} if saved.history else set()
        removed = [number for number, _, _ in history.removed if number not in known]
        return Remixed(history, planner, *_in_stream(planner, saved.position, place, history, removed))
    mix, position = outermost_mix(changed), saved.position._replace(block=None)
    assert isinstance(mix, ChangedMix)
    assert isinstance(planner, DatasetPlanner)
    if mix._length is None:
        if planner.epochs.batching.steps is not None:
            position = position._replace(row=place.lap[0] * len(mix) + mix._first)
        else:
            position = position._replace(row=mix._first) if mix._first < len(mix) else Position(position.epoch + 1)
    return Remixed(history, planner, position, "")


def _history(saved: Saved, source: Source, place: MixPlace | None) -> History:
    """The state's, with one more era. Without a `place`, each rank's own state tells where that begins."""
    assert saved.outline is not None
    old, mix = saved.outline.mix, outermost_mix(source)
    assert old is not None
    assert mix is not None
    history = saved.history or _first(old)
    here = list(mix._names or ())
    numbers = history.numbers
    names = [*history.names, *(name for name in here if name not in numbers)]
    given, sizes = _padded(place.given if place else [], names), dict(place.sizes or () if place else ())
    gone = [[n, given[n] if place else None, sizes.get(n)] for name, n in numbers.items() if name not in here]
    history = history._replace(names=names, removed=[*history.removed, *gone], step=list(saved.position[:2]))

    stages = []
    for start, blend in mix._blend.stages:
        shares = {history.numbers[name]: share for name, share in zip(here, blend.shares, strict=True)}
        stages.append([start, [shares.get(number, 0) for number in range(len(names))]])
    era = [place.lap, place.position, stages] if place else [[], 0, stages]
    restarts = place is not None and not isinstance(mix, MixedStream) and mix._length is None
    rest = [place.lap[0], _padded(place.read, names), given] if place and restarts else None
    return history._replace(eras=[*history.eras, era], rest=rest)


def _first(mix: MixOutline) -> History:
    return History(list(map(str, mix.names)), [[[], 0, mix.stages]], [], mix.random, [0, 0])


def _padded(counts: Sequence[int], names: Sequence[str]) -> list[int]:
    return [*counts, *[0] * (len(names) - len(counts))]


def _in_stream(
    planner: StreamPlanner, position: Position, place: MixPlace, history: History, removed: Sequence[int]
) -> tuple[Position, str]:
    block: dict[str, Any] = position.block or {}
    read, given = _padded(place.read, history.names), _padded(place.given, history.names)
    waiting = sum(read[number] - given[number] for number in history.numbers.values())
    note = f"The {waiting:,} rows that the old mix had read ahead come first." if waiting else ""
    if not removed or "start" not in block:
        return position, note
    if planner.windows.above.one_to_one:
        # The window is read again without the removed sources' rows, so it begins later by those that it has served.
        served = _padded(place.served, history.names)
        return position._replace(block=block | {"start": block["start"] + sum(served[n] for n in removed)}), note

    with planner.opened(position) as (_, meter):
        mix, before = meter.cursor, _padded(meter.given, history.names)
        # Where a lap has ended, a source with no row in the window may still have been the one that ran out.
        ends = place.position == POSITIONS or place.lap != mix.lap.key
        shares = _padded(history.blend(-2).shares, history.names)
        if all(before[number] == read[number] and not (ends and shares[number]) for number in removed):
            return position, note
        _refuse_counting_steps(planner.windows.stream, [history.names[number] for number in removed])
        meter.stand_ins = True
        while place.ahead is None and (rows := mix.lap.first + place.position - mix.turn) > 0:
            if mix.read(min(rows, cursors.FIXED_READ_ROWS)) is None:
                break
        restart = place.ahead or mix.state()
    with planner.opened(position._replace(block=block | {"cursor": None}), Meter(restart=restart)) as (cursor, _):
        block = block | {"number": block["number"] + 1, "start": position.row, "cursor": cursor.state(), "given": read}
    steps = chain_of(planner.windows.stream)[:-1]
    exact = place.ahead is None and all(isinstance(step, Transformed | Filtered) for step in steps)
    return position._replace(block=block | {"mix": list(place._replace(given=read))}), "" if exact else LOST


def _refuse_counting_steps(source: Source, removed: Sequence[str]) -> None:
    """The steps above the mix are about to begin anew, which these would show."""
    for step in chain_of(source):
        if isinstance(step, Limited | Repeated) or (
            isinstance(step, Transformed) and step._transform._effects.numbers_rows
        ):
            raise StateError(
                f"the {step._kind} after the mix cannot go on counting without the rows that were read ahead from "
                f"{quoted(list(removed), 200)}. Instead, {KEEP}."
            )
