"""Rendering a chat, and finding in that text what the model would generate.

An answer is what the chat up to it has beyond the prompt that the model would be served. So the template needs no
marks, and is never searched for a message's text, which it may have changed or which may occur twice.
"""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from feedline.data.pickling import Picklable, cached_property
from feedline.errors import DataError, quoted, warn
from feedline.lm.conversations import Conversation, Message
from feedline.lm.encoders import Encoder

DATE = datetime(2024, 7, 26)  # what Llama 3's templates print when they are given none. It never changes
CLOCK = "strftime_now"
RESERVED = {"messages", "conversations", "chat_template", "add_generation_prompt", "continue_final_message", "tokenize"}
QUESTION, ANSWER, NEXT = "feedline0question", "feedline0answer", "feedline0next"  # the texts of a trial chat


class Piece(NamedTuple):
    """A part of a row that can be tokenised alone: `text` without labels, and then `answer` with them.

    `lead` is the added token that the piece before it ends with. Nothing before such a token changes the ids after it,
    but without it a tokenizer might put a space in front.
    """

    lead: str
    text: str
    answer: str = ""


class Marks(NamedTuple):
    """What a template puts around an answer, as a trial chat shows.

    A prompt ends with the added token `anchor`, and then `header`. An answer ends with `stop`, and then `trailer`.
    Where nothing ends it, as with GLM, the model stops by beginning the next turn: `closers` has that for each role.
    """

    anchor: str
    header: str
    stop: str
    trailer: str
    closers: dict[str, str]


class Template(Picklable):
    """`texts` has the templates by their names in transformers: "default", and maybe "tool_use"."""

    def __init__(self, texts: Mapping[str, str], options: Mapping[str, Any], encoder: Encoder) -> None:
        self.options = dict(options)
        strftime = self.options.pop(CLOCK, DATE.strftime)
        self.texts = {name: _dated(text, strftime) for name, text in texts.items()}
        self._encoder = encoder

    def whole(self, chat: Conversation) -> list[Piece]:
        """With a label on every token."""
        options = self._options(chat)
        (text,) = self._render([chat.messages], False, options)
        self._check_contents(chat.messages, text, options)
        for message in chat.messages:
            _check_calls(message, text)
        return [Piece("", "", text)]

    def rows(self, chat: Conversation, only_last: bool) -> list[list[Piece]]:
        """An answer joins the row of the one before it, if its prompt begins with that row."""
        messages, options = chat.messages, self._options(chat)
        turns = [n for n in range(max(1, chat.first), len(messages)) if messages[n]["role"] == "assistant"]
        if not turns:
            raise DataError(
                f'no "assistant" answers here, so nothing would have a label: the roles are '
                f'{quoted([message["role"] for message in messages], 200)}. Drop the row, or use Chat(loss="all").'
            )
        if not (turns := [n for n in turns if messages[n].get("weight") != 0]):
            raise DataError('every answer has a "weight" of 0, so nothing would have a label. Drop the row.')
        turns = turns[-1:] if only_last else turns
        ends = sorted({*(n + 1 for n in turns), len(messages)})
        prompts = self._render([messages[:n] for n in turns], True, options)
        chats = self._render([messages[:n] for n in ends], False, options)
        self._check_contents(messages, chats[-1], options)
        marks = self._marks(chat)
        rows: list[list[Piece]] = []
        done = stop = rest = ""  # the row's text so far; the token that ends it; what follows that in its own chat
        for turn, prompt, rendered in zip(turns, prompts, chats, strict=False):
            if not rows or not prompt.startswith(done):
                if rows:
                    rows[-1].append(Piece(stop, rest))
                rows.append([])
                done = stop = ""
            answer, ending, rest = self._answer(messages[turn], turn, prompt, rendered, marks)
            text = prompt[len(done) :]
            if marks.anchor and text.endswith(marks.anchor + marks.header):  # then only the header is tokenised twice
                rows[-1] += Piece(stop, text.removesuffix(marks.header)), Piece(marks.anchor, marks.header, answer)
            else:
                rows[-1].append(Piece(stop, text, answer))
            done, stop = prompt + answer, ending
        rows[-1].append(Piece(stop, chats[-1][len(done) :] if chats[-1].startswith(done) else rest))
        return rows

    def _answer(self, message: Message, turn: int, prompt: str, chat: str, marks: Marks) -> tuple[str, str, str]:
        """What the model would generate, the token that this ends with, and the rest of the chat."""
        if not chat.startswith(prompt):
            same = shared_length(prompt, chat)
            raise DataError(
                f"the template's prompt for message {turn} is no prefix of its chat, so the model would never generate "
                f"that answer: after {quoted(chat[max(0, same - 30) : same])} the prompt has {quoted(prompt[same:])}, "
                f"and the chat {quoted(chat[same:])}. Set the template's switch to fit the data, as in "
                'Chat(template_kwargs={"enable_thinking": False}), or give another with Chat(template=...).'
            )
        text, calls = chat[len(prompt) :], message.get("tool_calls")
        if marks.closers:
            answer = text + marks.closers["tool" if calls else "user"]
        elif text.endswith(marks.stop + marks.trailer):
            answer = text.removesuffix(marks.trailer)
        else:  # a call may end with a token of its own
            answer = text.removesuffix(marks.trailer).rstrip() if calls else ""
        stop = marks.stop if marks.stop and answer.endswith(marks.stop) else self._last_token(answer)
        if not stop or "tool_responses" in message:
            raise DataError(
                f"cannot tell where the model stops in message {turn}, which the template ends with "
                f"{quoted(text[-40:])}. Give each answer, call and result a message of its own."
            )
        if answer.count(stop) > 1 and stop in json.dumps(message, ensure_ascii=False, default=str):
            raise DataError(
                f"message {turn} holds {quoted(stop)}, at which the model would stop before the answer's end. Remove "
                "it with map, since the template adds its own."
            )
        _check_calls(message, answer)
        return answer, stop, text[len(answer) :]

    def _check_contents(self, messages: list[Message], rendered: str, options: Mapping[str, Any]) -> None:
        """A template that expects text may drop another content, or print it as Python does, without complaint."""
        for turn, message in enumerate(messages):
            content, role = message.get("content"), message["role"]
            if isinstance(content, str) or (not content and message.get("tool_calls")):
                continue
            if role != "tool" and isinstance(content, list | dict) and content and str(content) in rendered:
                fault = "prints it as Python does"
            elif role != "tool" and isinstance(content, list):
                continue  # the trial tells whether it shows parts
            else:
                blank = ({"role": role} if content is None else message) | {"content": ""}
                try:
                    other = self._render([[*messages[:turn], blank, *messages[turn + 1 :]]], False, options)
                except DataError:
                    continue
                if other != [rendered]:
                    continue
                fault = "shows nothing for it"
            raise DataError(
                f"the content of message {turn} is {'missing' if content is None else quoted(content)}, and the chat "
                f"template {fault}. Make it text with map."
            )

    def _options(self, chat: Conversation) -> dict[str, Any]:
        if reserved := RESERVED.intersection(chat.options):
            problem = f"{quoted(min(reserved))} is no option of a template. Remove it with map."
            raise DataError(problem, column="chat_template_kwargs")
        return self.options | chat.options

    def _text(self, options: Mapping[str, Any]) -> str:
        name = "tool_use" if options.get("tools") and "tool_use" in self.texts else "default"
        if name not in self.texts:
            raise ValueError(
                "this tokenizer has no chat template. Use that of an instruction-tuned model, or give one as "
                "Chat(tokenizer, template=...)"
            )
        return self.texts[name]

    def _render(
        self, chats: list[list[Message]], prompt: bool, options: Mapping[str, Any], text: str = ""
    ) -> list[str]:
        render, text = self._renderer, text or self._text(options)
        try:
            rendered: list[str] = render(chats, chat_template=text, add_generation_prompt=prompt, **options)[0]
        except ImportError:
            raise
        except Exception as error:  # a template is a program, and can raise anything
            if isinstance(error, import_module("jinja2").TemplateSyntaxError):
                raise ValueError(f"the chat template is no valid Jinja: {error}") from None
            way_out = 'Repair the chat with map, or leave it out with on_error="skip".'
            raise DataError(f"the chat template refuses this chat: {quoted(str(error), 300)}. {way_out}") from None
        return rendered

    @cached_property
    def _renderer(self) -> Callable[..., Any]:
        """What `apply_chat_template` calls. That would copy every message once more for each prefix of its chat."""
        render: Callable[..., Any] = import_module("transformers.utils.chat_template_utils").render_jinja_template
        return render

    def _marks(self, chat: Conversation) -> Marks:
        """Most chats share one trial. That gets this chat's tools and system prompt only if the template insists."""
        text, first = self._text(self.options | chat.options), chat.messages[0]
        listed = any(isinstance(each.get("content"), list) for each in chat.messages if each["role"] != "tool")
        switches = {name: value for name, value in chat.options.items() if name not in ("tools", "documents")}
        try:
            return self._trials(text, listed, json.dumps([switches, []], default=str) if switches else "[{}, []]")
        except DataError:
            return self._trials(
                text, listed, json.dumps([chat.options, [first] * (first["role"] == "system")], default=str)
            )

    @cached_property
    def _trials(self) -> Callable[[str, bool, str], Marks]:
        return lru_cache(64)(self._tried)

    def _tried(self, text: str, listed: bool, setting: str) -> Marks:
        """`setting` is JSON: a row's own options, and messages to begin with. With `listed`, contents are lists."""
        options, system = json.loads(setting)

        def rendered(prompt: bool, *turns: tuple[str, str]) -> str:
            chat = [{"role": role, "content": [{"type": "text", "text": t}] if listed else t} for role, t in turns]
            return self._render([system + chat], prompt, self.options | options, text)[0]

        def between(role: str) -> str:
            """From an answer to the text of a next message."""
            return rendered(True, question, answer, (role, NEXT)).partition(ANSWER)[2].partition(NEXT)[0]

        question, answer = ("user", QUESTION), ("assistant", ANSWER)
        header = rendered(True, question).partition(QUESTION)[2]
        anchor = next(reversed(self._tokens_in(header)), None)
        opening = (anchor[0], header[anchor.end() :]) if anchor else ("", "")
        _, shown, tail = rendered(False, question, answer).rpartition(ANSWER)
        if not shown:
            form = "text" if listed else 'a list, as in [{"type": "text", "text": ...}]'
            raise DataError(f"the chat template does not show the answers. It may need each content as {form}.")
        tokens = self._tokens_in(tail)
        if len(tokens) > 1:
            # Some are not the answer's: Phi ends a whole chat with one more, and others always add the next prompt.
            shared = shared_length(tail, between("user"))
            tokens = [token for token in tokens if token.end() <= shared] or tokens
            eos = [token for token in tokens if token[0] == self.options.get("eos_token")]
            tokens = eos or (tokens[-1:] if shared == len(tail) else tokens)
        if tokens:
            return Marks(*opening, tokens[0][0], tail[tokens[0].end() :], {})
        closers = {}
        for role in "user", "tool":
            try:
                follows = between(role).removeprefix(tail)
            except DataError:
                follows = ""
            first = next(iter(self._tokens_in(follows)), None)
            closers[role] = follows[: first.end()] if first and not follows[: first.start()].strip() else ""
        if not closers["user"]:
            raise ValueError(
                f"this chat template ends an answer with {quoted(tail)}, which holds none of the tokenizer's special "
                "tokens, so the model could not learn to stop. Use the tokenizer that the template was made for, or "
                "add its end of turn with tokenizer.add_tokens"
            )
        return Marks(*opening, "", "", closers)

    @cached_property
    def _tokens(self) -> dict[str, int]:
        """The added tokens by their text, the longest first. Gemma's newlines are among them, and end nothing."""
        added = sorted(self._encoder.added.items(), key=lambda item: -len(item[1]))
        return {text: id for id, text in added if text.strip()}

    def _tokens_in(self, text: str) -> list[re.Match[str]]:
        """Only those that are one token whatever stands beside them."""
        ids = self._encoder.ids
        present = [token for token, id in self._tokens.items() if token in text and ids(token * 2)[-2:] == [id, id]]
        return list(re.finditer("|".join(map(re.escape, present)), text)) if present else []

    def _last_token(self, text: str) -> str:
        """The added token that the text ends with, if any."""
        return next((text[-n:] for n in self._token_lengths if text[-n:] in self._tokens), "")

    @cached_property
    def _token_lengths(self) -> list[int]:
        return list(dict.fromkeys(map(len, self._tokens)))


def shared_length(one: str, other: str) -> int:
    """For how many characters two texts begin alike."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _dated(text: str, strftime: Callable[[str], str]) -> str:
    """The template after a macro that hides transformers' clock, since no function can be passed in its place."""
    if CLOCK not in text:
        return text
    dates = {format: strftime(format) for _, format in re.findall(r"""strftime_now\(\s*(["'])(.*?)\1""", text)}
    found = f'{json.dumps(dates)}.get(format) or raise_exception("the format of a date must be written in the call")'
    return f"{{% macro strftime_now(format) %}}{{{{ {found} }}}}{{% endmacro %}}\n{text}"


def _check_calls(message: Message, text: str) -> None:
    """Warn if the text does not show the message's calls as a model should make them."""
    for call in message.get("tool_calls") or [message.get("function_call")]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            continue
        given = function.get("arguments")
        if str(function.get("name", "")) not in text:
            warn(
                "this chat template leaves tool calls out, so the model learns to answer without them. Give one that "
                'shows them, with Chat(template=...), or drop those chats with filter. Calls belong in "tool_calls".'
            )
        elif isinstance(given, str) and given and json.dumps(given, ensure_ascii=False) in text:
            warn(
                'this chat template takes the "arguments" of a call as a dict, but here they are JSON text, so the '
                "model learns to write them in quotes. Parse them with json.loads in a map."
            )
