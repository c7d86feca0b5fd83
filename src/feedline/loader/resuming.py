"""From what a user gives to `load_state_dict`, to where the loader goes on and with which planner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from feedline.data.history import History
from feedline.data.outline import Outline
from feedline.data.source import Source
from feedline.errors import StateError, warn
from feedline.loader import state
from feedline.loader.planners.planner import Planner
from feedline.loader.remix import remixed
from feedline.loader.state import Position
from feedline.plan.batching import Shard


@dataclass(frozen=True)
class Resumer:
    """What a loader knows of itself. `planner` has its `history`, and `plan` makes the planner of another source."""

    source: Source
    settings: Mapping[str, Any]
    outline: Outline
    history: History | None
    planner: Planner
    plan: Callable[[Source], Planner]
    shard: Callable[[], Shard]

    def resumed(self, given: Any, strict: bool) -> tuple[History | None, Planner, Position]:
        several = self.planner.by_files and isinstance(given, list | tuple) and given
        first, *others = states = [state.read(each) for each in (given if several else [given])]
        cause = self.planner.unchangeable()
        changes, *_ = [state.compare(each, self.settings, self.outline, strict, cause) for each in states]
        if any((each.history, each.outline) != (first.history, first.outline) for each in others):
            raise StateError("these states are from different mixes. Give those of one checkpoint.")
        if changes:
            history, planner, position, note = remixed(states, self.source, self.planner, self.plan, self.shard())
            warn(f"the mix has changed, and each source goes on where it stopped: {'; '.join(changes)}. {note}".strip())
            return history, planner, position
        planner = self.planner
        if first.history != self.history:
            planner = self.plan(self.source if first.history is None else first.history.applied_to(self.source))
        return first.history, planner, planner.restored([each.position for each in states], self.shard)
