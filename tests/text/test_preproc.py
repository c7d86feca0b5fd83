"""The hooks that need NLTK, sacremoses or spaCy run in tests/comparison."""

import sys

import pytest

from feedline.text import Field, preproc


@pytest.mark.parametrize(
    ("make", "module"),
    [
        (lambda: preproc.NLTKStemmer("hu"), "nltk.stem"),
        (lambda: preproc.MosesNormalizer("hu"), "sacremoses"),
        (lambda: preproc.SpacyLemmatizer("hu"), "spacy"),
        (lambda: preproc.SpacySentencizer("hu"), "spacy"),
        (lambda: Field("x", "spacy-hu"), "spacy"),
    ],
)
def test_a_missing_library_is_named_at_once(make, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module.partition('.')[0]}"):
        make()


def test_a_hook_in_the_wrong_place_is_refused_with_the_way_out():
    digits, stops = preproc.RegexReplace([(r"\d", "0")]), preproc.remove_stopwords(["a"])
    with pytest.raises(ValueError, match="as_posttokenize_hook"):
        Field("x", posttokenize_hooks=[digits])
    with pytest.raises(ValueError, match="post-tokenize hook"):
        Field("x").add_pretokenize_hook(stops)
    field = Field("x", posttokenize_hooks=map(preproc.as_posttokenize_hook, [digits, stops, str.upper]))
    assert field.preprocess("a b52") == (("x", (None, ["B00"])),)


def test_get_tokenizer_takes_what_a_field_takes():
    assert preproc.get_tokenizer("split--")("a-b c") == ["a", "b c"]
    assert preproc.get_tokenizer(list) is list
    for wrong in 1, None, "words":
        with pytest.raises(ValueError, match="toktok"):
            preproc.get_tokenizer(wrong)


def test_a_hook_for_each_token_takes_a_bare_token_whole():
    field = Field("x", None, posttokenize_hooks=preproc.as_posttokenize_hook(str.title))
    assert field.preprocess("a gem") == (("x", (None, "A Gem")),)
