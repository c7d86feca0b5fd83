"""Finding the outermost mix in a rank's state, and moving it on to the latest era of its `History`."""

from collections.abc import Iterator
from typing import Any

from feedline.data.shares.computing import Computing, Packs
from feedline.data.shares.cursor import Share, State, Windowed
from feedline.data.shares.mixing import Mixing


def given(share: Share, state: State) -> list[int]:
    """Each source's rows that the mix has given to this rank."""
    return list(next(_mix_states(share, state))[1][2])


def remixed(share: Share, state: State) -> tuple[State, bool]:
    """The state with the new weights from its frontier on; and whether its open windows had to be left out for that.

    They cannot be made again if they may hold rows of a source that has been removed.
    """
    lost = any(mix.needs_removed(own) for mix, own in list(_mix_states(share, state))[1:])
    return _changed(share, state, lost), lost


def _changed(share: Any, state: State, lost: bool) -> State:
    if isinstance(share, Mixing):
        return share.in_last_era(state)
    parent = share.parent
    if not isinstance(share, Windowed):
        return _changed(parent, state, lost)
    windows, frontier = state
    if isinstance(share, Packs):
        frontier = [*([[], 0] if lost else frontier[:2]), _changed(parent, frontier[2], lost)]
    else:
        frontier = _changed(parent, frontier, lost)
    return [[] if lost else windows, frontier]


def _mix_states(share: Any, state: State) -> Iterator[tuple[Mixing, State]]:
    """First that of the frontier, and then those from which open windows and half-filled sequences are made again."""
    if isinstance(share, Mixing):
        yield share, state
        return
    parent, states = share.parent, [state]
    if isinstance(share, Windowed):
        recipes, frontier = [recipe for _, recipe, _ in state[0]], state[1]
        if isinstance(share, Packs):
            carried = [entry[0] for entries in (frontier[0], *(recipe[0] for recipe in recipes)) for entry in entries]
            states = [frontier[2], *(recipe[1] for recipe in recipes), *carried]
        else:
            states = [frontier, *(recipe if isinstance(share, Computing) else recipe[0] for recipe in recipes)]
    for each in states:
        yield from _mix_states(parent, each)
