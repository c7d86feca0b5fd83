"""How many rows each source of the outermost mix has given, at a loader's position."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Mixed
from feedline.data.datasets.link import descend
from feedline.data.datasets.mapped import Mapped
from feedline.data.datasets.packed import Packed
from feedline.data.history import History
from feedline.data.origins import SITE
from feedline.data.outline import chain_of, names_of, outermost_mix
from feedline.data.request import Request
from feedline.errors import SourceName
from feedline.loader.planners.dataset import DatasetPlanner
from feedline.loader.planners.files import LapPlanner
from feedline.loader.planners.planner import Planner
from feedline.loader.planners.stream import StreamPlanner
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.tally import MixPlace, place_of
from feedline.plan.batching import Shard

COUNTED_ROWS = 1 << 16  # at once


def consumed(planner: Planner, history: History | None, position: Position, shard: Shard) -> dict[SourceName, int]:
    mix = outermost_mix(planner.source)
    names = [] if mix is None else names_of(mix)
    if isinstance(planner, DatasetPlanner):
        given = _in_closed_form(planner, position)
        if given is None:
            # A cache or a flat_map hides the mix, and its rows' origins still tell their sources.
            mixed = mix is not None or planner.dataset._identity().kinds[:1] == ("mix",)
            return dict.fromkeys(names, 0) | _by_origins(planner, position) if mixed else {}
    elif mix is None:
        return {}
    elif isinstance(planner, LapPlanner):
        given = planner.given(position, shard)
    else:
        assert isinstance(planner, StreamPlanner)
        given = (place_of(placed(planner, position)) or _found_by_reading(planner, position, shard)).given
    rows = dict(enumerate(given))
    rows |= {number: count for number, count, _ in (history.removed if history else ()) if count is not None}
    counts = Counter(dict.fromkeys(names, 0))
    for number, name in enumerate(names):
        counts[name] += rows.get(number, 0)  # a name that was removed and added again has two numbers
    return dict(counts)


def placed(planner: Planner, position: Position) -> Position:
    """The position as it is saved: with the `MixPlace`, if one is needed and can be found without reading."""
    place = None
    if isinstance(planner, DatasetPlanner):
        mix = outermost_mix(planner.dataset)
        if isinstance(mix, Mixed) and mix._names is not None and planner.unchangeable() is None:
            epoch, row = _in_data(planner, position)
            lap, start = ([epoch], row) if mix._length is None else ([], epoch * len(mix) + row)
            place = MixPlace(list(mix._given(epoch, row)), lap, start, mix._taken(epoch, row))
        position = position._replace(block=None)
    elif isinstance(planner, StreamPlanner) and outermost_mix(planner.windows.stream) is not None:
        place = place_of(position)
        if place is None and not {"cursor", "after_batches"} & set(position.block or ()):
            with planner.opened(position) as (_, meter):
                place = MixPlace.of(meter)
    return position if place is None else position._replace(block={**(position.block or {}), "mix": list(place)})


def _found_by_reading(planner: StreamPlanner, position: Position, shard: Shard) -> MixPlace:
    with closing(replace(planner, threads=False).tasks(position, Shard(0, shard.world), TaskSizer(0, 1))) as tasks:
        planned = next(tasks, None)
    if planned is None:
        with planner.opened(position) as (_, meter):
            return MixPlace.of(meter)
    row = int(planned.task.positions[0])
    place = place_of(position._replace(row=row, block=planned.block(row)))
    assert place is not None
    return place


def _in_data(planner: DatasetPlanner, position: Position) -> tuple[int, int]:
    """The data's epoch, and the count of rows in it."""
    if planner.epochs.batching.steps is None:
        return position.epoch, position.row
    return divmod(position.row, planner.epochs.period)


def _in_closed_form(planner: DatasetPlanner, position: Position) -> list[int] | None:
    mix = outermost_mix(planner.dataset)
    if not isinstance(mix, Mixed) or planner.unchangeable() is not None:
        return None
    return list(mix._given(*_in_data(planner, position)))


def _by_origins(planner: DatasetPlanner, position: Position) -> Counter[SourceName]:
    epoch, row = _in_data(planner, position)
    dataset, size = planner.dataset, planner.epochs.period
    *steps, mix = chain_of(dataset)
    total = _counted(planner, epoch, row).copy()
    drawn = planner.epochs.cumulative_weights is not None
    dropping = size < len(dataset)
    if isinstance(mix, Mixed) and not drawn and all(isinstance(step, Mapped) for step in steps):
        total.update(dict(zip(names_of(mix), mix._given(epoch, 0), strict=True)))
    elif drawn or dropping or dataset._redrawn():
        for earlier in range(epoch):
            total.update(_counted(planner, earlier, size))
    elif epoch:
        total.update({name: rows * epoch for name, rows in _counted(planner, 0, size).items()})
    return total


def _counted(planner: DatasetPlanner, epoch: int, rows: int) -> Counter[SourceName]:
    """Among the first rows of one of the data's epochs. It goes on from the last call, so asking often costs little."""
    done, counts = planner.counted.get(epoch, (0, Counter()))
    done, counts = (done, counts.copy()) if done <= rows else (0, Counter())
    first = 0 if planner.epochs.batching.steps is None else epoch * planner.epochs.period
    for start in range(done, rows, COUNTED_ROWS):
        indices, _ = planner.epochs.rows(epoch, first + np.arange(start, min(start + COUNTED_ROWS, rows)))
        counts.update(_sources_of(planner.dataset, Request(indices, epochs=epoch)))
    planner.counted[epoch] = rows, counts
    return counts


def _sources_of(dataset: Dataset, request: Request) -> Counter[SourceName]:
    _, root, request = descend(dataset, request)
    if isinstance(root, Packed):
        return _sources_of(root._documents, Request(root._begun_in(request.indices)))
    origins = root._origins(request)
    firsts = origins._at(np.arange(origins.size) if origins.bounds is None else origins.bounds[:-1])
    counts: Counter[SourceName] = Counter()
    for site, rows in zip(firsts.sites, np.bincount(firsts.runs[SITE]).tolist(), strict=True):
        counts[site.source] += rows
    return counts
