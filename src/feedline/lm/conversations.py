"""Finding the chat in a row, in the layouts that datasets are published in."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Block, Columns, naming
from feedline.columns.layout import Name
from feedline.errors import DataError, quoted

LAYOUTS = (("messages",), ("conversations",), ("prompt", "completion"), ("instruction", "output"))
EXTRAS = ("tools", "chat_template_kwargs", "system", "input", "history")
SHAREGPT_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool"), "tool"),
    "system": "system",
}
VALUES = ("default", "const")  # the keys of a tool's schema that may well be null

Message = dict[str, Any]


class Conversation(NamedTuple):
    """The messages before `first` are a prompt, whoever said them. `options` are for the template."""

    column: Name
    messages: list[Message]
    first: int
    options: dict[str, Any]


class Completion(NamedTuple):
    """Plain text, which takes no template."""

    prompt: str
    completion: str


class Finder:
    """The rows of a block, and the chat in each."""

    def __init__(self, block: Block, column: Name | None) -> None:
        self._layouts: Collection[tuple[Name, ...]] = LAYOUTS if column is None else [(column,)]
        self._structs: set[Name] = set()  # the columns in which every dict has the keys of all others, as nulls
        source = block if isinstance(block, Columns) else block.made_from
        for name, values in source.data.items() if source else ():
            if isinstance(values, pa.Array) and pa.types.is_struct(arrow.leaf_type(values.type)):
                self._structs.add(name)
        if isinstance(block, Columns) and len(block):
            if not any(set(layout) <= block.data.keys() for layout in self._layouts):
                raise DataError(self._absent(block.data))
            used = {*EXTRAS, *(name for layout in self._layouts for name in layout)}
            block = Columns({name: values for name, values in block.data.items() if name in used}, len(block))
        self.rows = block.to_rows()

    def chat(self, row: Any) -> Conversation | Completion:
        if not isinstance(row, Mapping):
            raise DataError(f"a chat's row must be a dict, but found {quoted(row)}.")
        row = {name: value for name, value in row.items() if not isinstance(value, float) or value == value}  # NaN
        layout = next((names for names in self._layouts if all(row.get(name) is not None for name in names)), None)
        if layout is None:
            raise DataError(self._absent(name for name in row if row[name] is not None))
        first, structs = 0, row.keys() if _was_struct(row, layout) else self._structs
        if layout == ("prompt", "completion"):
            if isinstance(row["prompt"], str) and isinstance(row["completion"], str):
                return Completion(row["prompt"], row["completion"])
            messages = _messages(row, "prompt", structs, "user")
            first = len(messages)
            messages += _messages(row, "completion", structs, "assistant")
        else:
            messages = _alpaca(row) if len(layout) == 2 else _messages(row, layout[0], structs)
            if layout != ("messages",) and row.get("system") and messages[0]["role"] != "system":
                messages.insert(0, {"role": "system", "content": _text(row, "system")})
        options = _value(row, "chat_template_kwargs", dict, structs) or {}
        if tools := _value(row, "tools", list, structs):  # for an empty list, Llama's template would speak of tools
            with naming("tools"):
                options["tools"] = [_parsed(tool, dict) for tool in tools]
        return Conversation(layout[-1], messages, first, options)

    def _absent(self, names: Any) -> str:
        wanted = "; or ".join(" with ".join(map(quoted, layout)) for layout in self._layouts)
        return (
            f"found no chat: that needs {wanted}, and there is {quoted(list(names), 400)}. Name the column of messages "
            "with Chat(column=...), or rename the columns."
        )


def _messages(row: Mapping[Name, Any], name: Name, structs: Collection[Name], role: str = "") -> list[Message]:
    """With a `role`, the column may also hold the text of one message."""
    if role and isinstance(row[name], str):
        return [{"role": role, "content": row[name]}]
    with naming(name):
        messages = [_message(message) for message in _value(row, name, list, structs) or ()]
        if not messages:
            raise DataError("the chat has no message. Drop the row with filter.")
        return messages


def _value(row: Mapping[Name, Any], name: Name, kind: type, structs: Collection[Name]) -> Any:
    value = row.get(name)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    with naming(name):
        return _without_nulls(_parsed(value, kind), name in structs and not isinstance(value, str))


def _parsed(value: Any, kind: type) -> Any:
    """A list or a dict, which may be given as JSON text."""
    try:
        found = json.loads(value) if isinstance(value, str) else _listed(value)
    except ValueError:
        found = None
    if not isinstance(found, kind):
        advice = "Make it one with map. Text that is no chat goes to Tokenize."
        raise DataError(f"expected a {kind.__name__}, or one as JSON text, but found {quoted(value)}. {advice}")
    return found


def _listed(value: Any) -> Any:
    """pandas holds lists as arrays, and so does a column whose lists are all empty."""
    return value.tolist() if isinstance(value, np.ndarray) else list(value) if isinstance(value, tuple) else value


def _was_struct(row: Mapping[Name, Any], layout: tuple[Name, ...]) -> bool:
    """Whether the row has nulls that only a struct gives. Its type is lost after a user's function, or in pandas."""
    messages, tools = _listed(row[layout[0]]), _listed(row.get("tools"))
    opening = messages[0] if isinstance(messages, list) and messages else None
    return (isinstance(opening, dict) and opening.get("tool_calls", ()) is None) or _has_stray_null(tools)


def _has_stray_null(schema: Any) -> bool:
    if isinstance(schema, dict):
        return any(item is None or _has_stray_null(item) for key, item in schema.items() if key not in VALUES)
    return isinstance(schema, list | np.ndarray) and any(map(_has_stray_null, schema))


def _without_nulls(value: Any, struct: bool) -> Any:
    """Outside a struct, a null among a call's arguments or as a parameter's default was meant, and stays."""
    if isinstance(value, list | np.ndarray):
        return [_without_nulls(item, struct) for item in _listed(value)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if isinstance(item, dict | list | np.ndarray) and (struct or key not in ("arguments", *VALUES)):
            kept[key] = _without_nulls(item, struct)
        elif item is not None or (not struct and key in VALUES):
            kept[key] = item
    return kept


def _message(message: Any) -> Message:
    if isinstance(message, dict) and isinstance(message.get("role"), str):
        if isinstance(calls := message.get("tool_calls"), str):
            message["tool_calls"] = calls = _parsed(calls.strip() or "[]", list)
        if calls == []:  # a template that only asks for the key would take it for a call
            del message["tool_calls"]
        if message.keys() <= {"role", "name"}:
            raise DataError(f'the message {quoted(message)} has no content. Give it a "content", such as "".')
        return message
    if not isinstance(message, dict) or not {"from", "value"} <= message.keys():
        raise DataError(f'a message needs "role" and "content", or "from" and "value", but found {quoted(message)}.')
    speaker, value = message.pop("from"), message.pop("value")
    if not isinstance(speaker, str) or speaker not in SHAREGPT_ROLES:
        known = ", ".join(SHAREGPT_ROLES)
        raise DataError(f"a message is from {quoted(speaker)}, which is none of {known}. Rename it with map.")
    if speaker != "function_call":
        return {**message, "role": SHAREGPT_ROLES[speaker], "content": value}
    calls = _parsed(value, list) if str(value).lstrip().startswith("[") else [_parsed(value, dict)]
    return {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": c} for c in calls]}


def _alpaca(row: Mapping[Name, Any]) -> list[Message]:
    question = _text(row, "instruction")
    if row.get("input") not in (None, ""):
        question += "\n\n" + _text(row, "input")
    with naming("history"):
        pairs = [*_parsed([] if row.get("history") is None else row["history"], list), [question, _text(row, "output")]]
        if not all(isinstance(_listed(pair), list) and len(pair) == 2 for pair in pairs):
            raise DataError(f"expected pairs of a question and its answer, but found {quoted(row['history'])}.")
    return [{"role": role, "content": pair[n]} for pair in pairs for n, role in enumerate(("user", "assistant"))]


def _text(row: Mapping[Name, Any], name: str) -> str:
    text = row[name]
    if not isinstance(text, str):
        raise DataError(f"expected text, found {quoted(text)}. Make it text with cast({{{name!r}: str}}).", column=name)
    return text
