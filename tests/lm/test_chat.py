"""Chat on small templates of each kind. tests/comparison has the real ones."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.lm import Causal, Chat, chat
from tests.lm.tokenizing import decode, encode, labelled, tokenizer

SPECIALS = ["<s>", "</s>", "<go>", "<end>", "<user>"]
PROMPT = "{% if add_generation_prompt %}<go>assistant\n{% endif %}"
EACH = "{% for m in messages %}<go>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
PLAIN = EACH + PROMPT
REWRITING = PLAIN.replace("{{ m.content }}", "{{ '(hm)' if loop.last and m.role == 'assistant' }}{{ m.content }}")


def said(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def made(template=PLAIN, own=None, variables=(), **options):
    own = own or tokenizer(SPECIALS, bos="<s>")
    return Chat(own, template=template, template_kwargs={"eos_token": "</s>", **dict(variables)}, **options)


def marked(rows, template=PLAIN, own=None, **options):
    """Each new row's text, with its labelled runs in brackets."""
    own, texts = own or tokenizer(SPECIALS, bos="<s>"), []
    for row in fl.as_dataset(rows).flat_map(made(template, own, **options)):
        text = decode(own, row["input_ids"])
        for start, end in reversed(labelled(row)):
            assert row["labels"][start:end].tolist() == row["input_ids"][start:end].tolist()
            start, end = (len(decode(own, row["input_ids"][:edge])) for edge in (start, end))
            text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
        texts.append(text)
    return texts


ASKED = "<go>user\nq<end>\n<go>assistant\n"
TWICE = [{"messages": said("q", "a", "q", "")}]


@pytest.mark.parametrize(
    ("template", "loss", "expected"),
    [
        (PLAIN, "assistant", [f"{ASKED}[a<end>]\n{ASKED}[<end>]\n"]),
        (PLAIN, "last", [f"{ASKED}a<end>\n{ASKED}[<end>]\n"]),
        (PLAIN, "all", [f"[{ASKED}a<end>\n{ASKED}<end>\n]"]),
        (REWRITING, "last", [f"{ASKED}a<end>\n{ASKED}[(hm)<end>]\n"]),
        (
            PLAIN.replace("{% endif %}", "{% else %}</s>{% endif %}"),
            "assistant",
            [f"{ASKED}[a<end>]\n{ASKED}[<end>]\n</s>"],
        ),
        (EACH + "<go>assistant{{ '\\n' }}", "last", [f"{ASKED}a<end>\n{ASKED}[<end>]\n<go>assistant\n"]),
        (
            "{% for m in messages %}{{ '<user>' if m.role == 'user' else '<go>' }}{{ m.content }}{% endfor %}"
            "{{ '<go>' if add_generation_prompt }}",
            "assistant",
            ["<user>q<go>[a<user>]q<go>[<user>]"],
        ),
    ],
    ids=["assistant", "last", "all", "rewriting", "a token after the chat", "always a prompt", "no end of turn"],
)
def test_labels_end_with_the_token_that_stops_the_model(template, loss, expected, recwarn):
    assert marked(TWICE, template, loss=loss) == expected
    assert not recwarn


def test_a_rewritten_chat_becomes_several_rows_with_a_warning():
    with pytest.warns(UserWarning, match=r"1 chats became 2 rows \(2.0 times"):
        assert marked(TWICE, REWRITING) == [f"{ASKED}[(hm)a<end>]\n", f"{ASKED}a<end>\n{ASKED}[(hm)<end>]\n"]


@pytest.mark.parametrize("pieces", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_ids_before_an_answer_are_those_of_its_prompt_even_where_a_token_would_span(pieces, seed):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
    template += "{{ 'assistant: ' if add_generation_prompt }}"
    own, rng = tokenizer(SPECIALS, pieces=pieces), np.random.default_rng(seed)
    pairs = [
        ["".join(rng.choice(["Hello", " ", "the", "\n", "é", "is"], rng.integers(4))) for _ in "qa"] for _ in range(40)
    ]
    rows = fl.as_dataset([{"messages": said(*pair)} for pair in pairs]).flat_map(made(template, own))
    spanning = 0
    for (question, answer), row in zip(pairs, rows, strict=True):
        prompt, ids = f"user: {question}<end>assistant: ", row["input_ids"].tolist()
        asked, whole = encode(own, prompt), encode(own, f"{prompt}{answer}<end>")
        assert (ids[: len(asked)], labelled(row)) == (asked, [(len(asked), len(ids))])
        assert decode(own, ids) == f"{prompt}{answer}<end>"
        assert ids == whole or whole[: len(asked)] != asked
        spanning += ids != whole
    assert spanning


ANSWERED = f"{ASKED}[a<end>]\n"
SYSTEM = "<go>system\ns<end>\n"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"messages": json.dumps(said("q", "a")), "prompt": "unused", "id": 3}, ANSWERED),
        ({"messages": [*said("q", "a"), *said("q")]}, f"{ANSWERED}<go>user\nq<end>\n"),
        ({"messages": said("q", "hi", "q", "a")[1:]}, f"<go>assistant\nhi<end>\n{ANSWERED}"),
        (
            {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}], "system": "s"},
            SYSTEM + ANSWERED,
        ),
        ({"conversations": said("q", "a")}, ANSWERED),
        ({"messages": [*said("q"), said("q", "b")[1] | {"weight": 0}, *said("q", "a")]}, f"{ASKED}b<end>\n{ANSWERED}"),
        ({"instruction": "q", "input": float("nan"), "system": float("nan"), "output": "a"}, ANSWERED),
        ({"prompt": said("q", "b", "q"), "completion": said("q", "a")[1:]}, f"{ASKED}b<end>\n{ANSWERED}"),
        ({"prompt": said("q"), "completion": "a"}, ANSWERED),
        ({"prompt": "q is ", "completion": "Hello"}, "<s>q is [Hello</s>]"),
        ({"prompt": "<s>q", "completion": "a</s>"}, "<s>q[a</s>]"),
        ({"prompt": "", "completion": ""}, "<s>[</s>]"),
        ({"instruction": "q", "input": "", "output": "a"}, ANSWERED),
        ({"instruction": "p", "input": "q", "output": "a"}, ANSWERED.replace("\nq", "\np\n\nq")),
        ({"instruction": "q", "output": "a", "system": "s", "history": [["q", "a"]]}, SYSTEM + 2 * ANSWERED),
    ],
)
def test_each_layout(row, expected):
    before = json.dumps(row)
    assert marked([row]) == [expected]
    assert json.dumps(row) == before


def test_lists_that_come_as_arrays(tmp_path):
    rows = [{"instruction": "q", "output": "a", "history": [], "tools": []}] * 2
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert marked(rows) == marked(fl.read(tmp_path / "a.jsonl")) == [ANSWERED] * 2
    assert marked(pa.table({"messages": [said("q", "a")]}).to_pandas()) == [ANSWERED]


def test_a_named_column_and_all_of_a_completion():
    assert marked([{"chosen": said("q", "a"), "messages": said("x", "y")}], column="chosen") == [ANSWERED]
    assert marked([{"prompt": "q", "completion": "a"}], loss="all") == ["[<s>qa</s>]"]


def test_tools_and_variables_reach_the_template_without_a_struct_s_nulls():
    template = "{{ tools | list }} {{ a }}{{ b }} {{ messages[0].get('extra') }} " + PLAIN
    rows = [
        {
            "messages": [said("q")[0] | {"extra": {key: 1}}, said("q", "a")[1]],
            "tools": [{key: 1}],
            "chat_template_kwargs": {key: 1},
        }
        for key in "ab"
    ]
    heads = ["[{'a': 1}] 10 {'a': 1}", "[{'b': 1}] 01 {'b': 1}"]
    as_text = [row | {"tools": json.dumps(row["tools"])} for row in rows]
    structs = pa.table({name: pa.array([row[name] for row in rows]) for name in rows[0]})
    for given in rows, as_text, structs:
        assert [text.partition(" <go>")[0] for text in marked(given, template, variables={"a": 0, "b": 0})] == heads


def test_a_template_that_insists_on_tools_and_a_system_prompt():
    template = "{{ raise_exception('no') if not tools or messages[0].role != 'system' }}" + PLAIN
    row = {"messages": [{"role": "system", "content": "s"}, *said("q", "a")], "tools": [{"name": "f"}]}
    assert marked([row], template) == [SYSTEM + ANSWERED]


def test_a_null_argument_in_json_stays():
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": {"x": None}}}]}
    template = PLAIN.replace("m.content", "m.content or m.tool_calls[0].function")
    assert marked([{"messages": [*said("q"), call]}], template) == [
        ASKED + "[{'name': 'f', 'arguments': {'x': None}}<end>]\n"
    ]
    shared = [{"from": "human", "value": "q"}, {"from": "function_call", "value": '{"name": "f"}'}]
    assert marked([{"conversations": shared}], template) == [ASKED + "[{'name': 'f'}<end>]\n"]


CALLING = "{{ tools }}" + PLAIN.replace("m.content", "m.tool_calls[0].function | tojson if m.tool_calls else m.content")


def called(arguments, **more):
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}
    return {"messages": [*said("q"), call], **more}


@pytest.mark.parametrize(
    "then",
    [
        lambda rows: rows.map(dict).cache(),
        lambda rows: rows.map(dict).keep(*rows.columns),
        lambda rows: rows.flat_map(lambda row: [row]),
        lambda rows: rows.map_batches(dict),
    ],
)
@pytest.mark.parametrize("layout", ["messages", "completion"])
def test_a_struct_s_nulls_go_after_its_type_is_lost(then, layout):
    rows = [called({key: "x"}) for key in "ab"]
    if layout == "completion":
        rows = [
            {"prompt": said("q"), "completion": row["messages"][1:], "tools": [{key: {"type": "string"}}]}
            for key, row in zip("ab", rows, strict=True)
        ]
    found, expected = (
        [row["labels"].tolist() for row in given.flat_map(made(CALLING))]
        for given in (then(fl.as_dataset(pa.Table.from_pylist(rows))), fl.as_dataset(rows))
    )
    assert found == expected


def test_calls_as_text_are_parsed_and_those_that_come_out_wrong_are_warned_of():
    row, as_text = called({"a": 1}), called({"a": 1})
    as_text["messages"][0]["tool_calls"] = ""
    as_text["messages"][1]["tool_calls"] = json.dumps(row["messages"][1]["tool_calls"])
    assert marked([as_text], CALLING) == marked([row], CALLING)
    old = {"messages": [*said("q"), {"role": "assistant", "content": "", "function_call": {"name": "weather"}}]}
    for loss in "assistant", "all":
        with pytest.warns(UserWarning, match="in quotes. Parse them with json.loads"):
            marked([called('{"a": 1}')], CALLING, loss=loss)
        with pytest.warns(UserWarning, match="leaves tool calls out"):
            marked([old], CALLING, loss=loss)


@pytest.mark.parametrize("loss", ["assistant", "all"])
def test_a_content_that_the_template_cannot_show_is_refused(loss):
    only_text, result = PLAIN.replace("m.content", "m.content if m.content is string"), {"role": "tool", "content": [1]}
    for messages, template, problem in [
        (said("q", [{"type": "text", "text": "a"}]), PLAIN, "message 1 .* prints it as Python does"),
        (said({"a": 1}, "a"), PLAIN, "message 0 .* prints it as Python does"),
        (said("q", 0), only_text, "message 1 is 0, and the chat template shows nothing"),
        ([*said("q", "a"), result], only_text, "message 2 .* shows nothing"),
        ([*said("q"), {"role": "assistant", "content": None, "id": 1}], PLAIN, "is missing, .* shows nothing"),
    ]:
        with pytest.raises(fl.DataError, match=problem):
            marked([{"messages": messages}], template, loss=loss)
    assert "tool\n[1]<end>" in marked([{"messages": [*said("q", 42), result]}], loss=loss)[0]


def test_a_completion_that_holds_its_end_token_is_refused():
    with pytest.raises(fl.DataError, match=r'column "completion".*would stop before'):
        marked([{"prompt": "q", "completion": "a</s>\n"}])


BAD = [
    ([*said("q"), {"role": "assistant", "content": "a", "weight": 0}], '"weight" of 0'),
    (said("q"), "nothing would have a label"),
    ([], "has no message"),
    (None, "found no chat"),
    ("hello", "JSON text"),
    ([{"text": "q"}], 'needs "role" and "content"'),
    ([*said("q"), {"role": "assistant", "content": None}], "has no content"),
    ([{"from": "bard", "value": "q"}], "none of human"),
    (said("refused", "a"), "template refuses this chat.*not that"),
    (said("think", "a"), "no prefix of its chat.*template_kwargs"),
    (said("q", "a<end>b"), "would stop before"),
    (said("q", "\ud83d"), "surrogate"),
]
PICKY = "{{ raise_exception('not that') if messages[0].content == 'refused' }}" + PLAIN
PICKY += "{{ '<think>' if add_generation_prompt and messages[0].content == 'think' }}"


def written(tmp_path, chats):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"messages": each}) + "\n" for each in chats))
    return tmp_path / "a.jsonl"


@pytest.mark.parametrize(("messages", "problem"), BAD[:-1], ids=lambda value: str(value)[:20])
def test_a_bad_chat_is_named_by_its_line(messages, problem, tmp_path):
    with pytest.raises(fl.DataError, match=f"a.jsonl, line 2.*{problem}"):
        len(fl.read(written(tmp_path, [said("q", "a"), messages])).flat_map(made(PICKY)))


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_bad_chats_of_every_kind_are_skipped_each_with_its_own_problem(monkeypatch):
    monkeypatch.setattr(chat, "PART", 3)
    chats = [each for number, (bad, _) in enumerate(BAD) for each in (said("q", str(number)), bad)]
    rows = fl.as_dataset([{"messages": each} for each in chats]).flat_map(made(PICKY), on_error="skip")
    assert [rows.origin(index)[0][2] for index in range(len(rows))] == list(range(0, len(chats), 2))
    for error, (_, problem) in zip(sorted(rows.skipped, key=lambda error: error.record), BAD, strict=True):
        with pytest.raises(fl.DataError, match=problem):
            raise error


def test_what_is_wrong_with_every_row_is_not_skipped():
    for rows, how, problem in [
        ([{"text": "q"}], made(), r"found no chat.*Chat\(column="),
        (TWICE, made(None), "has no chat template"),
        (TWICE, made("{% for %}"), "no valid Jinja"),
        (TWICE, made(PLAIN.replace("<end>", "END").replace("<go>", "")), "could not learn to stop"),
        ([{"prompt": "q", "completion": "a"}], Chat(tokenizer()), "eos_token"),
        ([{"prompt": "q", "completion": "a"}], made(variables={"eos_token": "END"}), "one token"),
    ]:
        with pytest.raises((fl.DataError, ValueError), match=problem):
            len(fl.as_dataset(rows).flat_map(how, on_error="skip"))


def test_wrong_arguments():
    for options, message in [
        ({"loss": "user"}, "loss must be"),
        ({"template": "qwen.jinja"}, "read_text"),
        ({"template_kwargs": {"add_generation_prompt": True}}, "sets .* itself"),
        ({"template_kwargs": {"tools": [len]}}, "get_json_schema"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            Chat(tokenizer(), **options)
    with pytest.raises(TypeError, match="flat_map"):
        fl.as_dataset(TWICE).map(made())


def test_a_saved_cache_needs_no_key_and_follows_all_that_decides_the_rows(tmp_path):
    chats = [
        made(),
        made(),
        made(" " + PLAIN),
        made(loss="last"),
        made(variables={"x": 1}),
        made(own=tokenizer(SPECIALS)),
    ]
    for how in chats:
        fl.as_dataset(TWICE).flat_map(how).cache(tmp_path)
    assert sum(path.is_dir() for path in tmp_path.iterdir()) == len(chats) - 1


@pytest.mark.filterwarnings("ignore:the chat template rewrites")
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "executor": "processes"}], ids=str)
def test_a_stream_of_chats_has_the_dataset_s_rows_and_resumes(options, tmp_path, new_threads):
    path = written(tmp_path, [said(*[f"{number}"] * 2 * (1 + number % 3)) for number in range(100)])
    how = pickle.loads(pickle.dumps(made(REWRITING)))

    def loader(opened):
        packed = opened(path).flat_map(how).pack(["input_ids", "labels"], 128, split=False)
        return fl.DataLoader(packed, 4, batch_fn=Causal(), **options)

    expected = [batch["labels"].tolist() for batch in loader(fl.read)]
    with loader(fl.stream) as first, loader(fl.stream) as second:
        batches = iter(first)
        found = [next(batches) for _ in range(3)]
        second.load_state_dict(first.state_dict())
        assert [batch["labels"].tolist() for batch in [*found, *second]] == expected
    assert not new_threads()


@pytest.mark.filterwarnings("ignore:the chat template rewrites", "ignore:these files have only")
def test_ranks_that_each_read_their_own_files_label_the_answers_and_resume(tmp_path):
    chats = [said(*[f"{number}"] * 2 * (1 + number % 3)) for number in range(30)]
    own, answers = tokenizer(SPECIALS), set()
    rows = fl.stream(written(tmp_path, chats)).flat_map(made(REWRITING, own))
    packed = rows.pack(["input_ids", "labels"], 128, split=False)
    options = {"steps": 12, "shard_by": "files", "batch_fn": Causal(), "shuffle": True, "shuffle_buffer": 4}
    for rank in range(2):
        first, second = (fl.DataLoader(packed, 2, shard=(rank, 2), gather_state=False, **options) for _ in range(2))
        batches = iter(first)
        early = [next(batches)["labels"] for _ in range(3)]
        second.load_state_dict(first.state_dict())
        late = [batch["labels"] for batch in batches]
        assert np.array_equal([batch["labels"] for batch in second], late)
        labels = np.concatenate(early + late)
        answers.update(decode(own, labels[labels != -100]).split("<end>")[:-1])
    assert answers == {f"(hm){number}" for number in range(30)}
