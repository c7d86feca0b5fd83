"""A loader's position, and that as JSON, with enough about its data and order to refuse a loader that differs."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.data.dataset import Dataset
from feedline.data.history import History
from feedline.data.identity import digest
from feedline.data.outline import Outline, listed
from feedline.data.source import Source
from feedline.errors import StateError, quoted
from feedline.plan.batching import Batching


class Position(NamedTuple):
    """`step` batches of the pass `epoch` have been handed out.

    `row` counts the rows that all ranks have consumed: in this epoch, or ever if the loader has `steps`.
    For a Stream, `block` is the bookmark of the shuffle window that holds that row; None is the stream's start.
    """

    epoch: int = 0
    step: int = 0
    row: int = 0
    block: dict[str, Any] | None = None


# Version 2 has the same keys as 1, since torch's distributed checkpoints load a state into the keys of a fresh one.
# Its "block" is the JSON text of [block, outline, history]. A state that has no outline is still written as version 1,
# but for the drop-in's, whose block has keys that vary.
VERSION = 2
MARK = "feedline_state"

AS_IT_WAS = "Build the loader as it was, or leave the state out and begin a fresh epoch."
DIFFERENCES = {
    "source": "it was saved from a {saved}, and this loader has a {here}",
    "rows": "it was saved from {saved} rows, and this dataset has {here}",
    "transforms": "its transforms were {saved}, and these are {here}",
    "content": "the data differs: {details}",
    "steps": "steps must be given to both loaders, or to neither",
    "shard_by": 'shard_by="files" must be given to both loaders, or to neither',
    "bucket_by": "bucket_by differs, or the lengths that it finds",
    "group_by": "group_by differs, or the groups that it finds",
    "drop_last": "with group_by, drop_last must be given to both loaders, or to neither",
    "weights": "the weights differ",
    "batch_size": "batch_size was {saved} and is now {here}, which changes the order where there are buckets or groups",
}


class Saved(NamedTuple):
    """A state that is sound. One of version 1 has no outline."""

    position: Position
    settings: dict[str, Any]
    outline: Outline | None
    history: History | None


def settings_of(source: Source, how: Batching, order: Mapping[str, Any]) -> dict[str, Any]:
    """All that a saved position depends on. `order` is the planner's part."""
    content, kinds = source._identity()
    settings = {
        "source": source._kind_name,
        "rows": len(source) if isinstance(source, Dataset) else None,
        "transforms": listed(kinds),
        "content": content,
        "shuffle": how.shuffle,
        "seed": how.seed,
        "steps": True if how.steps else None,
        "max_tokens": how.max_tokens,
        "batch_size": how.batch_size if order.get("bucket_by") or how.grouped else None,
        "drop_last": True if how.drops_groups else None,
        **order,
    }
    return {key: value for key, value in settings.items() if value is not None}


def dump(
    position: Position,
    settings: Mapping[str, Any],
    outline: Outline | None = None,
    history: History | None = None,
    as_text: bool = False,
) -> dict[str, Any]:
    body = {MARK: 1, **position._asdict(), "settings": settings}
    if as_text or outline is not None:
        body |= {MARK: VERSION, "block": json.dumps([position.block, outline, history], separators=(",", ":"))}
    state: dict[str, Any] = json.loads(json.dumps(body))  # a copy that the user may keep, as JSON gives it back
    return {**state, "checksum": _checksum(state)}


def load(state: Any, settings: Mapping[str, Any]) -> Position:
    saved = read(state)
    compare(saved, settings)
    return saved.position


def read(state: Any) -> Saved:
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
    # The drop-in's "objects" are the user's, and are no JSON.
    body = {key: value for key, value in state.items() if key not in ("checksum", "objects")}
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
    block, outline, history = (body["block"], None, None) if version == 1 else json.loads(body["block"])
    position = Position(body["epoch"], body["step"], body["row"], block)
    return Saved(position, body["settings"], outline and Outline.from_json(outline), history and History(*history))


def compare(
    saved: Saved, here: Mapping[str, Any], outline: Outline | None = None, strict: bool = True, fixed: str | None = None
) -> list[str]:
    """Raise if the state belongs to another loader. Unless `strict`, its mix may have changed, and this lists how.

    `fixed` is what keeps this loader's mix from changing, if anything does.
    """
    keys = [key for key in {**here, **saved.settings} if saved.settings.get(key) != here.get(key)]
    if "source" in keys:
        raise _refusal(saved, here, ["source"], [], AS_IT_WAS)
    if "shard_by" in keys or ("shard_by" in here and "steps" in keys):
        # Files are then known by other digests, which says nothing about the data.
        raise _refusal(saved, here, [key for key in keys if key != "content"], [], AS_IT_WAS)
    old, new = saved.outline and saved.outline.mix, outline and outline.mix
    changes = old.changes(new) if old and new else []
    named = bool(old and new and old.named and new.named)
    if saved.history is not None and not named:
        raise StateError("this state's run has changed its mix, and knows the sources by name. Give them their names.")
    data = saved.outline.differences(outline) if saved.outline and outline and (changes or "content" in keys) else []
    if old and new and data:  # which tells more than a count of rows
        keys = [*(key for key in keys if key not in ("rows", "content")), "content"]
    elif "rows" in keys:  # then the digests differ too, which says nothing more
        keys = [key for key in keys if key not in ("content", "bucket_by", "group_by", "weights")]
    if not keys:
        return []

    only_the_mix = keys == ["content"] and data == changes
    advice = AS_IT_WAS
    if changes and fixed:
        advice += (
            f" After {fixed}, no count tells which rows of each source have come, so strict=False cannot help. A "
            "Dataset's mix can change if the loader takes it in order: shuffle it by giving it a length, and select, "
            "filter or pack each source before it."
        )
    elif changes and only_the_mix and named:
        if not strict:
            return changes
        advice = "To go on with the new mix, give load_state_dict strict=False."
    elif new and not named and keys == ["content"] and (only_the_mix or not strict):
        advice += (
            ' A mix can change only if the state has the names of its sources, as from fl.mix({"web": web, ...}): name '
            "them, load the state with the old weights, take a step, and save a state there."
        )
    raise _refusal(saved, here, keys, data, advice)


def _refusal(saved: Saved, here: Mapping[str, Any], keys: list[str], data: list[str], advice: str) -> StateError:
    details = "; ".join(data) or "other files, values, choice of rows or weights of a mix"
    found = (
        DIFFERENCES.get(key, key + " was {saved} and is now {here}").format(
            saved=saved.settings.get(key), here=here.get(key), details=details
        )
        for key in keys
    )
    return StateError(f"this state belongs to another loader: {'; '.join(found)}. {advice}")


def _checksum(body: Mapping[str, Any]) -> str:
    return digest(json.dumps(body, sort_keys=True, default=dict))[:12]
