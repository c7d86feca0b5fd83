"""A loader's position, and that as JSON, with enough about its data and order to refuse a loader that differs."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.data.identity import digest
from feedline.errors import StateError, quoted


class Position(NamedTuple):
    """`step` batches of the pass `epoch` have been handed out.

    `row` counts the rows that all ranks have consumed: in this epoch, or ever if the loader has `steps`.
    For a Stream, `block` is the bookmark of the shuffle window that holds that row; None is the stream's start.
    """

    epoch: int = 0
    step: int = 0
    row: int = 0
    block: dict[str, Any] | None = None


VERSION = 1
MARK = "feedline_state"

DIFFERENCES = {
    "source": "it was saved from a {saved}, and this loader has a {here}",
    "rows": "it was saved from {saved} rows, and this dataset has {here}",
    "transforms": "its transforms were {saved}, and these are {here}",
    "content": "the data differs: other files, values or choice of rows",
    "steps": "steps must be given to both loaders, or to neither",
    "bucket_by": "bucket_by differs, or the lengths that it finds",
    "weights": "the weights differ",
    "batch_size": "batch_size was {saved} and is now {here}, which changes the order where there are buckets",
}


def dump(position: Position, settings: Mapping[str, Any]) -> dict[str, Any]:
    body = {MARK: VERSION, **position._asdict(), "settings": settings}
    state: dict[str, Any] = json.loads(json.dumps(body))  # a copy that the user may keep, as JSON gives it back
    return {**state, "checksum": _checksum(state)}


def load(state: Any, settings: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping) or MARK not in state:
        raise StateError(
            f"this is no state of a feedline loader: {quoted(state, 120)}. Give what state_dict() returned."
        )
    version = state[MARK]
    if type(version) is int and version > VERSION:
        raise StateError(
            f"this state has format version {version}, from a newer release; this one reads up to {VERSION}. "
            "Upgrade feedline."
        )
    body = {key: value for key, value in state.items() if key != "checksum"}
    missing = [key for key in (*Position._fields, "settings", "checksum") if key not in state]
    if missing:
        raise StateError(f"this state is damaged: it lacks {quoted(missing, 200)}. Load an earlier checkpoint.")
    try:
        sound = _checksum(body) == state["checksum"]
    except (TypeError, ValueError):
        sound = False
    if not sound:
        raise StateError("this state is damaged: its values do not match its checksum. Load an earlier checkpoint.")
    body = json.loads(json.dumps(body, default=dict))
    _compare(body["settings"], settings)
    return Position(*(body[field] for field in Position._fields))


def _compare(saved: Mapping[str, Any], here: Mapping[str, Any]) -> None:
    keys = [key for key in {**here, **saved} if saved.get(key) != here.get(key)]
    if "source" in keys:
        keys = ["source"]
    elif "rows" in keys:  # then the digests differ too, which says nothing more
        keys = [key for key in keys if key not in ("content", "bucket_by", "weights")]
    if keys:
        texts = (DIFFERENCES.get(key, key + " was {saved} and is now {here}") for key in keys)
        found = (text.format(saved=saved.get(key), here=here.get(key)) for key, text in zip(keys, texts, strict=True))
        raise StateError(
            f"this state belongs to another loader: {'; '.join(found)}. Build the loader as it was, or leave the "
            "state out and begin a fresh epoch."
        )


def _checksum(body: Mapping[str, Any]) -> str:
    return digest(json.dumps(body, sort_keys=True, default=dict))[:12]
