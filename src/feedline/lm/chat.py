"""From chats to token ids, with labels on what the model would generate."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline import arguments
from feedline.columns.block import Block, Columns, naming
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.data.identity import digest
from feedline.data.request import Request
from feedline.data.transforms.expansion import Expansion
from feedline.data.transforms.packing import IGNORED, LABELS
from feedline.errors import DataError, blamed, outvote, quoted
from feedline.lm.conversations import Completion, Finder
from feedline.lm.encoders import encoder_of, on_threads
from feedline.lm.template import CLOCK, RESERVED, Piece, Template
from feedline.lm.tokenize import IDS

PART = 32  # chats that are tokenised in one call, while the next are rendered


class _Text(NamedTuple):
    """A new row, before it is tokenised. `owner` is its chat's position in the block."""

    owner: int
    pieces: list[Piece]
    plain: bool = False  # no template has put the tokenizer's BOS and end token around it


class Chat(Expansion):
    """For `flat_map`: turns chats into `input_ids` and `labels`, by the model's own template. Other columns go.

    It finds `messages`; ShareGPT's `conversations`; `prompt` with `completion`; or Alpaca's `instruction`, `input` and
    `output`. ShareGPT and Alpaca may have a `system` column, and Alpaca a `history`. If `prompt` and `completion` are
    plain text they take no template, only the tokenizer's BOS and end token. A row's `tools` and
    `chat_template_kwargs` reach the template. They, and a message's `tool_calls`, may be JSON text.

    Labels cover what the model would generate after the prompt that transformers serves it, up to and including the
    token that stops it, and are -100 elsewhere. Where a token would span the prompt's end, prompt and answer are
    tokenised apart. An answer that opens a chat has no prompt, and gets no label; nor does one with a `weight` of 0, as
    in OpenAI's format. Where the template rewrites earlier turns, as Qwen3's does, a chat becomes several rows, and
    each answer is labelled in one. A chat whose mask cannot be known, that has no label, that the template refuses, or
    with a content that is no text and that the template cannot show is a bad record.

    It knows its tokenizer and template by their content, so `cache(folder)` needs no `key`.

    Args:
        tokenizer: One from transformers, which also renders the template. One from `tokenizers` knows no template and
            no `bos_token` or `eos_token`: give those as `template` and in `template_kwargs`.
        column: The column of messages, if it has another name.
        loss: "assistant" labels every answer (of a `completion`, not of its `prompt`), "last" only the last, and "all"
            every token.
        template: A Jinja template in place of the tokenizer's, or the name of one of its several.
        template_kwargs: The template's variables, such as `enable_thinking`. A row's own take precedence. The date is
            26 July 2024, unless this has the template's variable for it, or `"strftime_now": date.strftime`.

    >>> import feedline as fl
    >>> from tokenizers import Tokenizer, models, pre_tokenizers
    >>> tokenizer = Tokenizer(models.WordLevel({"<end>": 0, "to": 1, "be": 2, "or": 3}, unk_token="<end>"))
    >>> tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    >>> _ = tokenizer.add_special_tokens(["<end>"])
    >>> pairs = fl.as_dataset({"prompt": ["to be"], "completion": [" or"]})
    >>> pairs.flat_map(Chat(tokenizer, template_kwargs={"eos_token": "<end>"}))[0]["labels"].tolist()
    [-100, -100, 3, 0]
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        column: str | None = None,
        loss: str = "assistant",
        template: str | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._column = None if column is None else arguments.column_name("column", column)
        self._loss = arguments.one_of("loss", loss, "assistant", "last", "all")
        self._encoder = encoder_of(tokenizer)
        if not self._encoder.matches_added:
            raise ValueError(
                "Chat needs a tokenizer that takes the special tokens in a template's text for tokens, which "
                "tiktoken's, and one with split_special_tokens=True, do not. Load it with AutoTokenizer.from_pretrained"
            )
        options = {**getattr(tokenizer, "special_tokens_map", {}), **_checked(template_kwargs)}
        self._template = Template(_templates(tokenizer, template), options, self._encoder)
        self._sanitizes = getattr(tokenizer, "sanitize_control_tokens", False)

    def __repr__(self) -> str:
        return f"Chat(<tokenizer {self._encoder.signature}>, column={self._column!r}, loss={self._loss!r})"

    def _signature(self) -> str:
        template = digest(sorted(self._template.texts.items()), sorted(self._template.options.items()))
        return f"Chat{self._encoder.signature, self._column, self._loss, template, self._sanitizes}"

    def _warning(self, given: int, made: int) -> str | None:
        if made <= given:
            return None
        return (
            f"the chat template rewrites earlier turns, so {given:,} chats became {made:,} rows ({made / given:.1f} "
            "times as many), and each answer follows the prompt that the model would get. For one row a chat, use Chat("
            'loss="last").'
        )

    def _expand(self, block: Block, request: Request) -> tuple[Block, Array]:
        finder = Finder(block, self._column)
        errors: dict[int, DataError] = {}
        owners: list[int] = []

        def calls() -> Iterator[Callable[[], list[tuple[Array, Array]]]]:
            for start in range(0, len(block), PART):
                texts: list[_Text] = []
                for position in range(start, min(start + PART, len(block))):
                    try:
                        texts += self._texts(finder, position)
                    except DataError as error:
                        errors[position] = error
                if not errors:  # or else the block will be asked for again, without its bad rows
                    owners.extend(text.owner for text in texts)
                    yield partial(self._tokenised, texts, errors)

        rows = [row for part in on_threads(calls(), len(block) > PART) for row in part]
        if errors:
            raise _together(errors)
        lengths = np.array([len(ids) for ids, _ in rows], np.int64)
        signed = np.min_scalar_type(-max(self._encoder.largest + 1, -IGNORED))
        ids = np.concatenate([np.zeros(0, self._encoder.dtype), *(ids for ids, _ in rows)])
        labelled = np.concatenate([np.zeros(0, bool), *(labelled for _, labelled in rows)])
        labels = np.where(labelled, ids.astype(signed), IGNORED)
        made = Columns({IDS: Spans.packed(ids, lengths), LABELS: Spans.packed(labels, lengths)}, len(rows))
        return made, np.bincount(np.array(owners, np.int64), minlength=len(block))

    def _texts(self, finder: Finder, position: int) -> list[_Text]:
        chat = finder.chat(finder.rows[position])
        if isinstance(chat, Completion):
            eos = self._template.options.get("eos_token")
            if not eos:
                raise ValueError('a completion needs an end token. Name it: template_kwargs={"eos_token": ...}')
            prompt, answer = chat.prompt, chat.completion.removesuffix(eos) + eos
            if self._loss != "all" and answer.count(eos) > 1:
                problem = f"it holds {quoted(eos)}, at which the model would stop before its end. Remove it with map."
                raise DataError(problem, column="completion")
            piece = Piece("", "", prompt + answer) if self._loss == "all" else Piece("", prompt, answer)
            return [_Text(position, [piece], plain=True)]
        with naming(chat.column):
            if self._sanitizes:
                said = json.dumps(chat.messages, ensure_ascii=False, default=str)
                if token := next((text for text in self._encoder.added.values() if text.strip() and text in said), ""):
                    raise DataError(
                        f"a message holds {quoted(token)}, which this tokenizer may serve as plain text. Remove it "
                        "with map, or set tokenizer.sanitize_control_tokens = False if it is meant as the token."
                    )
            if self._loss == "all":
                return [_Text(position, self._template.whole(chat))]
            return [_Text(position, pieces) for pieces in self._template.rows(chat, self._loss == "last")]

    def _tokenised(self, texts: list[_Text], errors: dict[int, DataError]) -> list[tuple[Array, Array]]:
        """Each row's ids, and which have labels. A bad row goes into `errors`."""
        owners: dict[str, int] = {}  # of the texts to tokenise, so that a header or a trailer is done once
        for owner, pieces, _ in texts:
            for lead, text, answer in pieces:
                owners.setdefault(lead + text, owner)
                if answer:
                    owners.setdefault(lead + text + answer, owner)
        try:
            ids = dict(zip(owners, self._encoder.encode_each(list(owners), False), strict=True))
        except DataError as error:
            errors[list(owners.values())[blamed(error) or 0]] = error
            return []
        rows = []
        for row in texts:
            try:
                rows.append(self._joined(row, ids))
            except DataError as error:
                errors[row.owner] = error
        return rows

    def _joined(self, row: _Text, ids: Mapping[str, Array]) -> tuple[Array, Array]:
        parts: list[Array] = []  # without labels and with them, in turn
        last = None
        for lead, text, answer in row.pieces:
            head = whole = ids[lead + text]
            if lead and head[0] != last:
                raise DataError(
                    f"the tokenizer does not keep {quoted(lead)} one token here. Remove what stands beside it with map."
                )
            if answer:
                whole = ids[lead + text + answer]
                if whole[: len(head)].tobytes() != head.tobytes():
                    whole = np.concatenate([head, self._apart(head.tolist(), whole.tolist(), answer)])
            parts += head[1 if lead else 0 :], whole[len(head) :]
            last = whole[-1] if len(whole) else None
        if row.plain:
            self._check_end(last)
            opening = self._encoder.opening
            if np.concatenate(parts)[: len(opening)].tolist() != opening:
                parts[:0] = (np.array(opening), np.zeros(0, int))[:: -1 if self._loss == "all" else 1]
        labelled = np.repeat([False, True] * (len(parts) // 2), [len(part) for part in parts])
        if not labelled.any():
            raise DataError("the chat has no token with a label. Drop the row with filter.")
        return np.concatenate(parts, dtype=self._encoder.dtype, casting="unsafe"), labelled

    def _check_end(self, last: Any) -> None:
        eos = self._template.options["eos_token"]
        if self._encoder.added.get(last) != eos:
            raise ValueError(f"the tokenizer does not keep {quoted(eos)} one token. Add it as a special token")

    def _apart(self, head: list[int], whole: list[int], answer: str) -> Array:
        """The answer's ids, where a token of `whole` spans the end of the prompt, whose own ids end with `head`."""
        encoder = self._encoder
        head_text, whole_text = encoder.decode(head), encoder.decode(whole)
        for lead in "", "\n", "0", ".":  # at a text's start, SentencePiece would put a space before the answer
            before, ids = encoder.ids(lead), encoder.ids(lead + answer)
            own = ids[len(before) :]
            if ids[: len(before)] == before and encoder.decode(head + own) in (whole_text, head_text + answer):
                return np.array(own, np.int64)
        if not whole_text.endswith(answer):  # this tokenizer does not give a text back as it was in any case
            return np.array(encoder.ids(answer), np.int64)
        raise DataError(
            f"a token spans the prompt's end, and the answer {quoted(answer)} cannot be tokenised alone. Remove the "
            "space at its start, or at the prompt's end, with map."
        )


def _together(errors: Mapping[int, DataError]) -> DataError:
    """One error that names all the bad rows of one column, so that skipping them takes one more try."""
    column: Name | None = errors[min(errors)].column
    error = outvote({row: errors[row].args[0] for row in sorted(errors) if errors[row].column == column})
    error.column = column
    return error


def _checked(options: Any) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise TypeError(f"template_kwargs must be a dict, not {quoted(options)}")
    if reserved := RESERVED.intersection(options):
        raise ValueError(f"Chat sets {quoted(min(reserved))} itself. Leave it out of template_kwargs")
    clock = {CLOCK: arguments.function(CLOCK, options[CLOCK])} if CLOCK in options else {}
    try:
        return {**json.loads(json.dumps({name: options[name] for name in options if name != CLOCK})), **clock}
    except TypeError as error:
        advice = "For a function among the tools, give transformers.utils.get_json_schema(function)"
        raise TypeError(f"template_kwargs must hold only what JSON can: {error}. {advice}") from None


def _templates(tokenizer: Any, template: str | None) -> dict[str, str]:
    own = getattr(tokenizer, "chat_template", None) or {}
    own = {"default": own} if isinstance(own, str) else dict(own)
    if template is None:
        method = getattr(type(tokenizer), "apply_chat_template", None)
        if method and method.__module__ != "transformers.tokenization_utils_base":
            raise ValueError(
                f"{type(tokenizer).__name__} renders chats with code of its own, which Chat cannot follow. Give the "
                "Jinja template that does the same, as Chat(tokenizer, template=...)"
            )
        return own
    if not isinstance(template, str):
        raise TypeError(f"template must be text, not {quoted(template)}. For a file, give path.read_text()")
    if template not in own and "{{" not in template and "{%" not in template:
        names: Sequence[str] = sorted(own)
        raise ValueError(
            f"template must be Jinja text, or the name of one of the tokenizer's, {quoted(names, 200)}, not "
            f"{quoted(template)}. For a file, give Path(name).read_text()"
        )
    return {"default": own.get(template, template)}
