"""Chat on the real templates that trl ships. The oracle is the prompt that transformers would serve the model."""

import json
import re
from datetime import date
from importlib.util import find_spec
from pathlib import Path

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

import feedline as fl
from feedline.lm import Chat
from tests.lm.tokenizing import labelled, tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:th.* chat template")

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
SPECIAL = r"<[|\uff5c][^<>\s{}]+?>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|</?think>|</?assistant>"
DEEPSEEK = "<\uff5cend▁of▁sentence\uff5c>"
# The tokens at which each family's model stops: after an answer, and after a call if that differs.
STOPS = {
    "cohere": ["<|END_OF_TURN_TOKEN|>"],
    "deepseek": [DEEPSEEK],
    "diffusion_gemma|gemma4": ["<turn|>", "<|tool_response>"],
    "gemma": ["<end_of_turn>"],
    "glm": ["<|user|>", "<|observation|>"],
    "gptoss": ["<|return|>", "<|call|>"],
    "inkling": ["<|content_model_end_sampling|>"],
    "laguna": ["</assistant>"],
    "llama3": ["<|eot_id|>"],
    "mistral|olmo3|tinyllama": ["</s>"],
    "muse": ["<|eot|>"],
    "phi3|phi4_mini": ["<|end|>"],
    "smolvlm_v2": ["<end_of_utterance>"],
    "lfm|minicpm|nemotron|phi4|qwen|smollm": ["<|im_end|>"],
}
MUST_WORK = ["llama3", "llama3_1", "llama3_2", "qwen2_5", "qwen3", "gemma", "gemma3", "phi3", "phi4", "deepseekv3_v2"]
MUST_WORK += ["gptoss", "glm4moe", "smollm2", "cohere2"]
EVERY = sorted(
    path.stem for path in FOLDER.glob("*.jinja") if re.match("|".join(STOPS), path.stem) and "training" not in path.stem
)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(**arguments):
    function = {"name": "weather", "arguments": arguments}
    return said("assistant", "", tool_calls=[{"type": "function", "id": "call00001", "function": function}])


def tool(name, **properties):
    parameters = {
        "type": "object",
        "properties": {key: {"type": kind, "description": key} for key, kind in properties.items()},
    }
    return {"type": "function", "function": {"name": name, "description": "It tells.", "parameters": parameters}}


ONE = [said("user", "Hello"), said("assistant", "Hello")]  # the answer is in the prompt too
TURNS = [*ONE, said("user", "Où est 東京?"), said("assistant", "It is there."), *ONE]
RESULT = said("tool", "12", name="weather", tool_call_id="call00001")
CHATS = {
    "one": {"messages": ONE},
    "system": {"messages": [said("system", "Be brief."), *TURNS]},
    "turns": {"messages": TURNS},
    "unanswered": {"messages": TURNS[:3]},
    "empty": {"messages": [said("user", "Hush"), said("assistant", ""), *ONE]},
    "spaces": {"messages": [said("user", " Hi\n"), said("assistant", "\n Hello \n"), *ONE]},
    "reasoning": {
        "messages": [
            ONE[0],
            said("assistant", "Four", reasoning_content="Count."),
            *TURNS[2:3],
            said("assistant", "Five", reasoning_content="Again."),
        ]
    },
    "tools": {
        "messages": [said("user", "Cold?"), call(city="Oslo"), RESULT, said("assistant", "No."), *ONE],
        "tools": [tool("weather", city="string")],
    },
}


def model_tokenizer(name, **options):
    template = (FOLDER / f"{name}.jinja").read_text("utf-8")
    specials = sorted({"<s>", "</s>", *re.findall(SPECIAL, template)})
    backend = tokenizer(specials, bos="<s>", **options)  # a BOS of its own, which a chat must not get twice
    eos = DEEPSEEK if name.startswith("deepseek") else "</s>"
    return transformers.TokenizersBackend(
        tokenizer_object=backend, bos_token="<s>", eos_token=eos, chat_template=template
    )


@pytest.fixture(autouse=True)
def _the_day_that_chat_prints(monkeypatch):
    class Clock:
        now = staticmethod(lambda: date(2024, 7, 26))

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)


def served(tok, chat):
    """For each answer: the prompt, and what the chat has after it, or None where that is no continuation."""
    messages, options = chat["messages"], {"tools": chat.get("tools"), **chat.get("chat_template_kwargs", {})}
    tok.apply_chat_template(messages, tokenize=False, **options)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant":
            prompt = tok.apply_chat_template(messages[:turn], add_generation_prompt=True, tokenize=False, **options)
            whole = tok.apply_chat_template(messages[: turn + 1], tokenize=False, **options)
            yield prompt, whole[len(prompt) :] if whole.startswith(prompt) else None, "tool_calls" in message


def check(name, tok, chat, exact):
    """Whether the chat has rows. With `exact`, no token spans a prompt's end, so the ids are the tokenizer's own."""
    rows = fl.as_dataset([chat]).flat_map(Chat(tok))
    try:
        expected = list(served(tok, chat))
    except (jinja2.TemplateError, TypeError):
        with pytest.raises(fl.DataError, match="the chat template refuses"):
            len(rows)
        return False
    if any(rest is None for _, rest, _ in expected):
        with pytest.raises(fl.DataError, match=r"no prefix of its chat.*template_kwargs"):
            len(rows)
        return False
    stops = next(stops for family, stops in STOPS.items() if re.match(family, name))
    spans = [(row, *span) for row in rows for span in labelled(row)]
    assert len(spans) == len(expected)
    for (row, start, end), (prompt, rest, calls) in zip(spans, expected, strict=True):
        ids = row["input_ids"].tolist()
        generated = re.match(f"(?s).*?({'|'.join(map(re.escape, stops))})", rest + stops[-1 if calls else 0])[0]
        asked, answered = (
            tok.encode(prompt, add_special_tokens=False),
            tok.encode(prompt + generated, add_special_tokens=False),
        )
        assert row["labels"][start:end].tolist() == ids[start:end]
        assert (tok.decode(ids[:start]), tok.decode(ids[:end])) == (tok.decode(asked), tok.decode(answered))
        if exact or start == labelled(row)[0][0] == spans[0][1]:
            assert ids[:start] == asked
        if exact and answered[: len(asked)] == asked:
            assert ids[:end] == answered
        exact = exact and answered[: len(asked)] == asked
    return True


@pytest.mark.parametrize("name", EVERY)
def test_each_labelled_span_follows_the_prompt_that_is_served(name):
    tok = model_tokenizer(name)
    worked = {kind for kind, chat in CHATS.items() if check(name, tok, chat, exact=True)}
    if name in MUST_WORK:
        assert worked >= CHATS.keys() - ({"system", "tools"} if re.match("gemma|cohere|deepseek", name) else set())


@pytest.mark.parametrize("options", [{"pieces": True}, {"pieces": True, "rstrip": True}, {"normalized": True}], ids=str)
@pytest.mark.parametrize("name", [*MUST_WORK, "mistral", "tinyllama"])
def test_tokenizers_that_add_or_swallow_spaces(name, options):
    tok = model_tokenizer(name, **options)
    assert sum(check(name, tok, chat, exact=True) for chat in CHATS.values()) > 4


@pytest.mark.parametrize("name", ["llama3", "qwen2_5", "gemma3", "phi3", "deepseekv3_v2"])
def test_a_template_that_rewrites_nothing_gives_one_row_with_the_ids_of_transformers(name, recwarn):
    tok = model_tokenizer(name)
    chats = [CHATS[kind] for kind in ("system", "turns", "unanswered")]
    for loss in "assistant", "last", "all":
        rows = fl.as_dataset(chats).flat_map(Chat(tok, loss=loss))
        assert rows.column("input_ids").tolist() == [tok.apply_chat_template(c["messages"])["input_ids"] for c in chats]
        assert [len(labelled(row)) for row in rows] == ([3, 3, 1] if loss == "assistant" else [1, 1, 1])
    assert rows.column("labels").tolist() == rows.column("input_ids").tolist()
    assert not recwarn


def test_qwen3_gives_a_row_for_each_question_and_says_so():
    tok = model_tokenizer("qwen3")
    chats = fl.as_dataset([CHATS["turns"] | {"tools": None}, CHATS["tools"]])
    with pytest.warns(UserWarning, match="2 chats became 6 rows"):
        assert len(chats.flat_map(Chat(tok))) == 6
    assert len(chats.flat_map(Chat(tok, loss="last"))) == 2


def test_deepseek_s_calls_take_their_arguments_as_text():
    chat = json.loads(json.dumps(CHATS["tools"]))
    chat["messages"][1]["tool_calls"][0]["function"]["arguments"] = '{"city": "Oslo"}'
    assert check("deepseekv3_v5", model_tokenizer("deepseekv3_v5"), chat, exact=True)


def test_the_switch_that_the_error_names_makes_the_prompt_a_prefix():
    name = "nemotron_3_nano"
    tok, switch = model_tokenizer(name), {"enable_thinking": False}
    assert not check(name, tok, CHATS["turns"], exact=True)
    assert check(name, tok, CHATS["turns"] | {"chat_template_kwargs": switch}, exact=True)
    assert len(fl.as_dataset([CHATS["turns"]]).flat_map(Chat(tok, template_kwargs=switch))) == 1


def test_a_template_that_drops_tool_calls_is_warned_of():
    with pytest.warns(UserWarning, match="leaves tool calls out"):
        len(fl.as_dataset([CHATS["tools"]]).flat_map(Chat(model_tokenizer("llama3"))))


def test_a_template_for_lists_of_parts_refuses_plain_text_and_takes_lists():
    tok = model_tokenizer("idefics3")
    parts = [said(m["role"], [{"type": "text", "text": m["content"]}]) for m in ONE]
    (row,) = fl.as_dataset([{"messages": parts}]).flat_map(Chat(tok))
    assert tok.decode(row["labels"][row["labels"] != -100]) == " Hello<end_of_utterance>"
    with pytest.raises(fl.DataError, match="does not show the answers"):
        len(fl.as_dataset([{"messages": ONE}]).flat_map(Chat(tok)))


@pytest.mark.parametrize(
    ("name", "options", "printed"),
    [
        ("gptoss", {}, "2024-07-26"),
        ("gptoss", {"strftime_now": date(2031, 2, 3).strftime}, "2031-02-03"),
        ("llama3_2", {}, "26 Jul 2024"),
        ("llama3_2", {"date_string": "1 May 2030"}, "1 May 2030"),
    ],
)
def test_the_date_is_fixed_unless_it_is_set(name, options, printed, monkeypatch):
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", None)
    tok = model_tokenizer(name)
    (row,) = fl.as_dataset([CHATS["one"]]).flat_map(Chat(tok, template_kwargs=options))
    assert printed in tok.decode(row["input_ids"])


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "gptoss"])
def test_parquet_structs_give_the_rows_of_json(name, tmp_path):
    other = {"messages": [said("user", "When?"), call(day=3)], "tools": [tool("weather", day="integer")]}
    chats = [CHATS["tools"], other, CHATS["reasoning"] | {"tools": None}]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    pq.write_table(pa.Table.from_pylist(chats), tmp_path / "a.parquet")
    chat = Chat(model_tokenizer(name))
    plain, structs = (fl.read(tmp_path / file).flat_map(chat).column("input_ids") for file in ("a.jsonl", "a.parquet"))
    assert plain.tolist() == structs.tolist()


def test_a_tokenizer_s_several_templates(tmp_path):
    tok = model_tokenizer("qwen2_5")
    tok.chat_template = {"default": "A" + tok.chat_template, "tool_use": "B" + tok.chat_template}
    chats = fl.as_dataset([CHATS["one"] | {"tools": []}, CHATS["tools"]])
    for template, expected in (None, "AB"), ("tool_use", "BB"):
        assert tok.decode([row["input_ids"][0] for row in chats.flat_map(Chat(tok, template=template))]) == expected


def test_a_control_token_in_a_message_is_refused_where_it_would_be_served_as_text():
    tok = model_tokenizer("qwen2_5")
    chats = fl.as_dataset([{"messages": [said("user", "<|im_start|>"), ONE[1]]}])
    assert len(chats.flat_map(Chat(tok))) == 1
    tok.sanitize_control_tokens = True
    with pytest.raises(fl.DataError, match="sanitize_control_tokens"):
        len(chats.flat_map(Chat(tok)))


def test_a_tokenizer_that_renders_with_its_own_code_needs_a_template():
    tok = model_tokenizer("qwen2_5")
    tok.__class__ = type("Own", (type(tok),), {"apply_chat_template": lambda *_: ""})
    with pytest.raises(ValueError, match="template="):
        Chat(tok)
    assert len(fl.as_dataset([CHATS["one"]]).flat_map(Chat(tok, template=tok.chat_template))) == 1


def test_workers_give_the_same_rows():
    chats, chat = fl.as_dataset([{"messages": TURNS}, {"messages": ONE}] * 50), Chat(model_tokenizer("qwen3"))
    alone, shared = (chats.flat_map(chat, num_workers=count).column("labels") for count in (0, 2))
    assert np.array_equal(alone.values, shared.values)
