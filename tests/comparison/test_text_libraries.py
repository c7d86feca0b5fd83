"""feedline.text with the real BERT tokenizer and spaCy model, and beside Podium itself."""

import os
import pickle
import subprocess
import sys

import numpy as np
import podium
import pytest
import spacy
from transformers import BertTokenizer

import feedline.text
from feedline.text import Field, Iterator, LabelField, MultioutputField, TabularDataset, Vocab
from feedline.text.datasets import SST
from feedline.text.preproc import remove_stopwords

WORDS = ["A", "slick", ",", "engrossing", "melodrama", "."]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """Fetched by another process, since this one keeps the peers offline."""
    folder = tmp_path_factory.mktemp("bert")
    fetch = "import sys, transformers as t; t.BertTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"
    online = os.environ | {"HF_HUB_OFFLINE": "0"}
    subprocess.run([sys.executable, "-c", fetch, "bert-base-uncased", folder], env=online, check=True)
    return BertTokenizer.from_pretrained(folder)


@pytest.fixture
def sst(shared):
    return lambda text: SST(shared / "sst/train.txt", {"text": text, "label": LabelField("label")})


def test_bert_tokens_and_padded_ids_equal_the_tokenizers_own(bert, sst):
    options = {"numericalizer": bert.convert_tokens_to_ids, "padding_token": bert.pad_token_id, "keep_raw": True}
    train = sst(Field("text", tokenizer=bert.tokenize, **options))
    train.finalize_fields()
    assert train[222].text[1] == ["a", "slick", ",", "eng", "##ross", "##ing", "mel", "##od", "##rama", "."]
    expected = bert([row.text[0] for row in train[:64]], add_special_tokens=False, padding=True)["input_ids"]
    for dataset in train, pickle.loads(pickle.dumps(train)):
        assert next(iter(Iterator(dataset, 64, shuffle=False))).text.tolist() == expected


def test_hugging_face_tokenizers_can_be_given_whole(bert):
    def tokens(tokenizer):
        return TabularDataset({"text": ["Engrossing"]}, [Field("text", tokenizer)])[0].text[1]

    assert tokens(bert) == ["eng", "##ross", "##ing"]
    assert tokens(bert.backend_tokenizer) == ["[CLS]", "eng", "##ross", "##ing", "[SEP]"]


def test_one_spacy_pass_gives_words_and_parts_of_speech(sst):
    def field(name, attribute):
        def hook(raw, tokens):
            return raw, [getattr(token, attribute) for token in tokens]

        return Field(name, numericalizer=Vocab(), posttokenize_hooks=[hook])

    pipeline = spacy.load("en_core_web_sm", disable=["parser", "ner"])
    train = sst(MultioutputField([field("word", "text"), field("pos", "pos_")], tokenizer=pipeline))
    assert train[222].word == (None, WORDS)
    assert train[222].pos == (None, [token.pos_ for token in pipeline(" ".join(WORDS))])
    assert train[222].pos[1][:3] == ["DET", "ADJ", "PUNCT"]
    word, pos, _ = next(iter(Iterator(train)))
    np.testing.assert_array_equal(word == 1, pos == 1)


@pytest.mark.parametrize("tokenizer", ["spacy", "spacy-en", "spacy-en_core_web_sm", spacy.blank("en")])
def test_spacy_by_name_or_as_a_pipeline_with_its_stop_words(tokenizer):
    field = Field("text", tokenizer, numericalizer=Vocab(), posttokenize_hooks=remove_stopwords("en"))
    field = pickle.loads(pickle.dumps(field))
    assert TabularDataset({"text": ["it isn't a gem, gem!"]}, [field])[0].text[1] == ["gem", ",", "gem", "!"]
    assert field.vocab.itos[2:] == ["gem", ",", "!"]


def test_one_program_gives_the_same_batches_with_either_library(shared):
    def program(text):
        specials = text.vocab.UNK(), text.vocab.PAD(), text.vocab.BOS(), text.vocab.EOS()
        words = text.Vocab(max_size=2000, specials=specials)
        fields = {
            "label": text.LabelField("label"),
            "text": (
                text.Field("words", numericalizer=words, pretokenize_hooks=[str.lower], include_lengths=True),
                text.Field("chars", list, numericalizer=text.Vocab(min_freq=5), fixed_length=400),
            ),
        }
        reviews = text.TabularDataset(str(shared / "tables/imdb_small.csv"), fields)
        reviews.finalize_fields()
        batches = text.Iterator(reviews, 16, sort_key=lambda row: len(row.words[1]), shuffle=False)
        arrays = [[label, *pair, chars] for label, pair, chars in batches]
        return list(map(str, words.itos)), [[(array.dtype, array.tolist()) for array in batch] for batch in arrays]

    assert program(feedline.text) == program(podium)
