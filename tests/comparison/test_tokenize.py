"""Tokenize with the tokenizers of transformers and tiktoken. tests/lm has the rest, and runs here too."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import tiktoken
import transformers

import feedline as fl
from feedline.lm import Chat, Tokenize, show
from tests.lm.tokenizing import tokenizer

TEXTS = ["Hello the world", "", "Où est 東京?", "a <|endoftext|> b </s> c"]


def ids_of(tokenizer, **options):
    copy = pickle.loads(pickle.dumps(fl.as_dataset({"text": TEXTS}).map(Tokenize("text", tokenizer, **options))))
    return copy.column("input_ids").tolist()


def fast(**options):
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer(bos="<s>"), eos_token="</s>", pad_token="</s>", **options
    )


def bert():
    return transformers.BertTokenizer(
        {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", "a"])}
    )


@pytest.mark.parametrize("make", [fast, lambda: fast(split_special_tokens=True), bert, transformers.ByT5Tokenizer])
def test_the_ids_are_those_of_transformers(make):
    own = make()
    for special in True, False:
        assert ids_of(own, add_special_tokens=special) == own(TEXTS, add_special_tokens=special)["input_ids"]
    assert ids_of(own, max_length=4) == own(TEXTS, truncation=True, max_length=4)["input_ids"]


def test_what_a_call_leaves_on_the_tokenizer_changes_neither_the_ids_nor_the_cache():
    own = fast()
    expected, before = [[*ids, own.eos_token_id] for ids in own(TEXTS)["input_ids"]], Tokenize("text", own, eos=True)
    own(TEXTS, truncation=True, padding="max_length", max_length=3)
    assert fl.as_dataset({"text": TEXTS}).map(before).column("input_ids").tolist() == ids_of(own, eos=True) == expected
    assert Tokenize("text", own, eos=True)._signature() == before._signature()
    assert own.backend_tokenizer.truncation["max_length"] == 3


def test_a_python_tokenizer_is_known_by_its_content():
    signatures = [Tokenize("text", transformers.ByT5Tokenizer(extra_ids=n))._signature() for n in (1, 1, 2)]
    assert signatures[0] == signatures[1] != signatures[2]


def test_tiktoken(capsys):
    ranks = {**{bytes([byte]): byte for byte in range(256)}, b"ll": 256}
    own = tiktoken.Encoding(
        "own", pat_str=r"\s*\S+|\s+", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 70_000}
    )
    assert ids_of(own, eos=True) == [[*own.encode_ordinary(text), 70_000] for text in TEXTS]
    assert "Tokenize" in repr(Tokenize("text", own))
    show({"input_ids": ids_of(own, eos=True)[0]}, own)
    assert "Hello the world<|endoftext|>" in capsys.readouterr().out
    with pytest.raises(ValueError, match="AutoTokenizer"):
        Chat(own)


def test_the_quick_tests_pass_with_the_tokenizers_that_transformers_needs():
    """Those of `make test` have version 1 of the library, and this environment has version 0."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/lm"]
    parallel = os.environ | {"TOKENIZERS_PARALLELISM": "true"}  # with which a fork would hang
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=parallel, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
