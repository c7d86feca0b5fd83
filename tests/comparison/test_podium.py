"""Each program here runs with feedline.text and with Podium, and must give the same result."""

import csv
import pickle
import random
from pathlib import Path

import nltk
import numpy as np
import pandas as pd
import podium
import podium.preproc
import pytest
import spacy

import feedline.text

ROWS = [("A real gem", "good"), ("Dull", "bad"), ("A dull , dull mess", "bad"), ("Real fun", "good"), ("A mess", "bad")]
SENTENCES = "The cats weren’t playing with „books“ … Dr. Lee's mice ran, happily!  Did they?"  # noqa: RUF001

pytestmark = pytest.mark.filterwarnings("ignore:The batch for Field", "ignore:Vocabulary is finalized already")


@pytest.fixture(autouse=True)
def _for_podium(monkeypatch, tmp_path):
    monkeypatch.setattr(np, "int", int, raising=False)  # its MultilabelField uses this name, which NumPy has dropped
    monkeypatch.chdir(tmp_path)


def plain(value):
    """As Python's own types, so that results of the two libraries can be equal. Arrays keep their type."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.tolist()
    if isinstance(value, dict):  # Podium keeps an example's numbers in it, under NAME_
        return {plain(key): plain(item) for key, item in value.items() if not str(key).endswith("_")}
    if isinstance(value, feedline.text.Dataset | podium.datasets.DatasetBase | list | tuple):
        return [plain(item) for item in value]
    return f"{value}" if isinstance(value, str) else value


def same(program):
    def test():
        results = []
        for library in feedline.text, podium:
            random.seed(3)
            results.append([plain(result) for result in program(library)])
        assert results[0] == results[1] != []

    return test


def fields_of(text, **options):
    return [text.Field("text", numericalizer=text.Vocab(), keep_raw=True, **options), text.LabelField("label")]


def reviews(text, fields=None, rows=ROWS, **options):
    fields = fields or fields_of(text)
    ds = text.Dataset(map(text.datasets.ExampleFactory(fields).from_list, rows), fields, **options)
    ds.finalize_fields()
    return ds


def length(example):
    return len(example["text"][1])


@same
def test_example_factory(text):
    formats, (words, label) = text.datasets.ExampleFormat, fields_of(text)
    listed = text.Example.with_fields([(words, text.Field("chars", list)), label])
    named = text.datasets.ExampleFactory({"a": words, "b": label, "c": None})
    tree, xml = "(4 (2 A) (3 (2 real) (4 gem)))", "<r><b>good</b><a>A gem</a></r>"
    yield [(format.name, format.value) for format in formats], list(named.fields)
    yield listed.from_list([*ROWS[0], "not read"]), named.from_dict({"a": "A gem", "b": 1})
    yield listed.from_csv('"A, b",1'), named.from_csv("1;A gem", {"a": 1, "b": 0}, delimiter=";")
    yield named.from_json('{"a": "A gem", "b": 2}'), named.from_xml_str(xml)
    yield text.datasets.ExampleFactory({"r": words}).from_xml_str("<r>A gem</r>")
    yield listed.from_fields_tree(tree), listed.from_fields_tree(tree, subtrees=True, label_transform=int)
    yield [listed.from_format(*pair) for pair in ((ROWS[0], formats.LIST), ("a,b", "CSV"), (tree, formats.NLTK))]
    yield [named.from_format(*pair) for pair in ((xml, "xml"), ('{"a": "a", "b": 0}', "json"))]
    yield named.from_format({"a": "a", "b": 0}, formats.DICT)


@same
def test_an_eager_vocabulary_counts_each_example_once(text):
    vocab = text.Vocab(eager=True, keep_freqs=True, min_freq=2)
    reviews(text, [text.Field("text", numericalizer=vocab), None])
    yield dict(vocab.get_freqs()), vocab.itos


@same
def test_line2example_and_csv_reader_params(text):
    def load(content, named=False, **options):
        Path("rows.csv").write_text(content)
        fields = fields_of(text)
        return text.TabularDataset("rows.csv", dict(zip("ab", fields, strict=True)) if named else fields, **options)

    def cells(line):
        return line.strip().split(" :: ")

    yield load("a :: b\nA, gem :: good\n", True, line2example=cells)
    yield load("a title\nA, gem :: good\n", line2example=cells, skip_header=True, format="custom")
    yield load("A gem,good\n", line2example=lambda line: line.split(","))
    yield load("'A, gem',good\n", csv_reader_params={"quotechar": "'"})
    yield load('"A gem\tgood\n', format="tsv", csv_reader_params={"quoting": csv.QUOTE_NONE})
    yield load(
        'a,b\nA\\, gem, good\n"two\n\nlines", bad\n',
        True,
        csv_reader_params={"escapechar": "\\", "skipinitialspace": True},
    )
    yield load('"A gem",5\n', csv_reader_params={"quoting": csv.QUOTE_NONNUMERIC})
    yield load("slow; dull,neg\nfine; long,pos\n", format="csv")
    yield load("A gem,good\n", sort_key=length)[:1].sort_key is length


@same
def test_from_pandas(text):
    frame = pd.DataFrame(ROWS, columns=["index", "y"], index=[7, 5, 3, 2, 1])
    for fields in fields_of(text), {"index": fields_of(text)[0]}:
        ds = text.Dataset.from_pandas(frame, fields, index_field=text.Field("id", None, keep_raw=True))
        yield ds, list(ds.field_dict)


@same
def test_datasets(text):
    ds = reviews(text, sort_key=length)
    yield list(ds.text), list(ds.label), ds.examples, {name: field.name for name, field in ds.field_dict.items()}
    yield ds.get(-1), ds.get(slice(1, 4)), ds.get([3, 0]), ds.get(iter([1])), ds.get(slice(2), deep_copy=True)
    yield [ds.get([0], deep_copy).fields[0] is ds.fields[0] for deep_copy in (False, True)]
    yield ds.as_dict(), ds.as_dict(include_raw=True), ds.batch(), ds.batch(add_padding=True)
    yield [part.sort_key is length for part in (*ds.split(0.6), ds.filter(length))]
    copy = text.Dataset.from_dataset(ds)
    yield copy.filter(lambda row: length(row) > 1, inplace=True), copy, ds, ds.filter(predicate=length, inplace=False)
    yield copy.shuffle_examples(5), sorted(copy.text)


@same
def test_a_filter_in_place_decides_what_is_counted(text):
    fields = fields_of(text)
    ds = text.Dataset(map(text.datasets.ExampleFactory(fields).from_list, ROWS), fields)
    ds.filter(lambda row: length(row) < 3, inplace=True)
    ds.finalize_fields()
    yield fields[0].vocab.itos, ds.batch(True)


@same
def test_splits_of_lists(text):
    examples = reviews(text, rows=[(str(n), "abc"[n % 5 % 3]) for n in range(47)]).examples
    for shuffle in False, True:
        for ratios in (0.7, None, 0.3), (0.5, 0.25, 0.25), (0.33, 0.33, 0.33):
            yield text.datasets.rationed_split(examples, *ratios, shuffle)
            yield text.datasets.stratified_split(list(examples), *ratios, "label", shuffle)


@same
def test_views(text):
    ds, classes = reviews(text), text.datasets
    override = text.Field("words", numericalizer=text.Vocab(eager=True))
    views = [
        classes.DatasetIndexedView(ds, [4, 1, 1]),
        classes.DatasetSlicedView(ds, slice(4, 0, -2)),
        classes.DatasetConcatView([ds[3:], ds]),
        classes.DatasetConcatView([ds[3:], ds[:1]], {"text": override}),
        classes.create_view(ds, slice(2)),
        classes.create_view(ds, [2, 0]),
    ]
    yield override.is_finalized, override.vocab.itos
    for view in views:
        yield type(view).__name__, isinstance(view, classes.DatasetBase), view, view[-1], view[1:], view.batch(True)


@same
def test_a_fields_own_methods(text):
    vocab = text.Vocab(specials=(text.vocab.UNK(), text.vocab.PAD(), text.vocab.EOS()), eager=True)
    words = text.Field("words", numericalizer=vocab, pretokenize_hooks=[str.lower], allow_missing_data=True)
    digits = text.Field(
        "digits", "split-,", True, float, True, True, padding_token=9, disable_numericalize_caching=True
    )
    names = "eager", "use_vocab", "is_target", "include_lengths", "is_finalized", "disable_numericalize_caching"
    yield [getattr(field, name) for field in (words, digits) for name in names]
    yield words.preprocess("A gem , a GEM"), words.preprocess(None), digits.preprocess("1,2")
    words.update_vocab(["mess"] * 3)
    words.finalize()
    yield words.is_finalized, vocab.itos, words.get_default_value(), words.get_output_fields() == (words,)
    yield [words.numericalize((None, tokens)) for tokens in (["gem", "new"], "mess", None)]
    yield digits.numericalize((None, ["1", "2"])), text.Field("as is").numericalize((None, ["a"]))
    for field in words, digits:
        pad = field._pad_to_length if text is podium else field.pad_to_length
        for size in 0, 2, 3, 5:
            yield [pad(np.array([4, 5, 6]), size, own, left, left) for own in (None, 7) for left in (False, True)]
    yield (words._pad_to_length if text is podium else words.pad_to_length)(None, 2)


@same
def test_multioutput_fields(text):
    both = text.MultioutputField([text.Field("word", keep_raw=True)], pretokenize_hooks=[str.lower])
    both.add_output_field(text.Field("first", posttokenize_hooks=[lambda raw, tokens: (raw, tokens[:1])]))
    yield [field.name for field in both.get_output_fields()], both.preprocess("A gem"), reviews(text, [both, None])


@same
def test_the_label_fields_options(text):
    tags = text.MultilabelField("tags", "split", None, None, False, True)
    listed = text.MultilabelField("listed", "split", len, 5, disable_batch_matrix=True)
    ds = reviews(text, [(tags, listed), text.LabelField("label", None, False, True, False, False)])
    yield ds.batch(add_padding=True), [field.is_target for field in ds.fields], tags.numericalize((None, ["gem"]))


@same
def test_subclasses_that_override(text):
    class Reversed(text.Field):
        def preprocess(self, data):
            return super().preprocess(data[::-1])

    class Doubled(text.Field):
        def finalize(self):
            super().finalize()
            self.last = len(self.vocab)

        def numericalize(self, data):
            return np.append(np.repeat(super().numericalize(data), 2), self.last)

    Path("rows.csv").write_text("A real gem\nDull\nA mess\n")
    eager = text.Vocab(eager=True, keep_freqs=True)
    fields = (
        Reversed("back", numericalizer=eager, keep_raw=True),
        Doubled("twice", numericalizer=text.Vocab(), include_lengths=True),
    )
    ds = text.TabularDataset("rows.csv", [fields])
    ds.finalize_fields()
    yield ds, dict(eager.get_freqs()), ds.batch(), list(text.Iterator(ds, 2, shuffle=False))


@same
def test_sums_of_vocabularies(text):
    def counted(words, final=False, **options):
        vocab = text.Vocab(**options)
        vocab += words.split()
        if final:
            vocab.finalize()
        return vocab

    def shown(vocab):
        state = vocab.is_finalized, vocab.eager, vocab.specials, vocab.is_finalized or dict(vocab.get_freqs())
        vocab.finalize()
        return state, vocab.itos

    bos = {"specials": text.vocab.BOS()}
    yield shown(text.Vocab(eager=True)), shown(counted("a b b c c c", max_size=4) + {"a"} + ["a", "a"])
    yield shown(counted("a b b", True, keep_freqs=True, max_size=9) + frozenset("c"))
    yield shown(counted("a b b", max_size=3, min_freq=2) + counted("c c c a d", max_size=3, **bos))
    for keep in False, True:
        yield shown(counted("a b b", True, keep_freqs=keep) + counted("c c c a", True, keep_freqs=True, **bos))
    total = counted("a b")
    total += counted("b c", **bos)
    total += {"d"}
    yield shown(total)


@same
def test_iterators(text):
    ds = reviews(text)
    batches = text.Iterator(None, 2, length, False)
    batches.set_dataset(ds)
    yield batches.batch_size, batches.sort_key is length, batches.matrix_class is np.array
    for _ in range(2):
        yield [(batch, batches.epoch, batches.iterations) for batch in batches], batches.epoch, batches.iterations
    yield list(batches(ds[1:])), batches.epoch, len(batches)
    single = text.SingleBatchIterator(shuffle=False)
    yield list(single(ds)), single.batch_size, list(single(ds[:2])), single.batch_size
    buckets = text.BucketIterator(None, 1, None, False, 1, np.array, None, 9, length)
    yield buckets.look_ahead_multiplier, buckets.bucket_sort_key is length, list(buckets(ds))


@same
def test_random_states_of_iterators(text):
    """The orders are each library's own, so this compares which passes are equal."""
    ds = reviews(text, rows=[(str(n), "a") for n in range(30)])
    first = text.Iterator(ds, 4, seed=5)
    passes = [plain(list(first))]
    state = first.get_internal_random_state()
    second, third = text.Iterator(ds, 4, seed=None, internal_random_state=state), text.Iterator(ds, 4)
    third.set_internal_random_state(state)
    passes += [plain(list(batches)) for batches in (first, second, third, second, third)]
    passes += [plain(list(first(ds))), plain(list(first(ds)))]
    yield [passes.index(one) for one in passes], first.epoch, second.epoch, third.epoch


@same
def test_tokenizers_by_name(text):
    for name in "split", "split-,", "spacy", "spacy-en_core_web_sm", "toktok", "moses", str.split:
        yield text.preproc.get_tokenizer(name)(SENTENCES), text.Field("x", name).preprocess(SENTENCES)


@same
def test_default_fields(text):
    def shown(corpus, *names):
        fields = corpus.get_default_fields()
        return list(fields), [(fields[name].name, fields[name].is_target, fields[name].use_vocab) for name in names]

    for corpus in text.datasets.SST, text.datasets.IMDB:
        yield shown(corpus, corpus.TEXT_FIELD_NAME, corpus.LABEL_FIELD_NAME)
    yield shown(text.datasets.CoNLLUDataset if text is podium else text.datasets.CoNLLU, "id", "form", "upos", "feats")


@same
def test_ready_hooks(text):
    hooks = text.preproc
    yield [hooks.MosesNormalizer(language)(SENTENCES) for language in ("en", "de")]
    yield [hooks.NLTKStemmer(language)("raw", SENTENCES.split()) for language in ("en", "german", "porter")]
    yield hooks.SpacySentencizer()(SENTENCES), hooks.as_posttokenize_hook(hooks.MosesNormalizer())("raw", ["„a“", "…"])
    stemmer = hooks.NLTKStemmer()
    yield hooks.as_posttokenize_hook(stemmer) is stemmer


def test_stems_on_the_fast_path_are_podiums(shared):
    def program(text):
        vocab = text.Vocab(3000, specials=(text.vocab.UNK(), text.vocab.PAD(), text.vocab.BOS()))
        hooks = {"pretokenize_hooks": [str.lower], "posttokenize_hooks": [text.preproc.NLTKStemmer()]}
        ds = text.TabularDataset(
            str(shared / "tables/imdb_small.csv"), {"text": text.Field("x", numericalizer=vocab, **hooks)}
        )
        ds.finalize_fields()
        yield vocab.itos, ds, ds.batch(add_padding=True)

    same(program)()


def test_lemmas_are_spacys():
    """Podium's SpacyLemmatizer does not run with this spaCy."""
    words = ["The", "mice", "were", "reading", "books"]
    pipeline = spacy.load("en_core_web_sm")
    expected = [word.lemma_ for word in pipeline(" ".join(words))]
    assert feedline.text.preproc.SpacyLemmatizer(mode="rule")("raw", words) == ("raw", expected)
    assert expected == ["the", "mouse", "be", "read", "book"]


def test_lemmas_by_lookup_or_the_package_that_they_need():
    make = feedline.text.preproc.SpacyLemmatizer
    if "en" in spacy.registry.lookups:
        assert make()(None, ["mice", "books"]) == (None, ["mouse", "book"])
    else:
        with pytest.raises(ValueError, match="pip install spacy-lookups-data"):
            make()


def test_the_ready_hooks_pickle_with_their_dataset():
    hooks = feedline.text.preproc
    after = [hooks.SpacyLemmatizer(mode="rule"), hooks.NLTKStemmer(), hooks.as_posttokenize_hook(str.upper)]
    words = feedline.text.Field("x", "moses", pretokenize_hooks=hooks.MosesNormalizer(), posttokenize_hooks=after)
    for field in words, feedline.text.Field("x", hooks.SpacySentencizer()):
        saved = pickle.dumps(feedline.text.Dataset([], [field]))
        assert pickle.loads(saved).field("x").preprocess(SENTENCES) == field.preprocess(SENTENCES)
        assert len(saved) < 10_000


def test_missing_data_names_its_download(monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [])
    with pytest.raises(LookupError, match=r"nltk\.downloader stopwords"):
        feedline.text.preproc.NLTKStemmer(ignore_stopwords=True)
    with pytest.raises(OSError, match="spacy download fi_core_news_sm"):
        feedline.text.preproc.SpacySentencizer("fi")


def test_podiums_own_fields_are_refused():
    with pytest.raises(TypeError, match=r"Import the class from feedline\.text"):
        feedline.text.TabularDataset({"x": ["a"]}, [podium.Field("x")])
