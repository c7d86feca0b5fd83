"""Subclasses that override a field's methods, and fields of the user's own classes."""

import functools
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.text import (
    EOS,
    PAD,
    Field,
    Iterator,
    LabelField,
    MultilabelField,
    MultioutputField,
    TabularDataset,
    Vocab,
)
from feedline.text.hooks import WordHook


def loaded(field, *values):
    return TabularDataset({"x": list(values)}, {"x": field})


def overriding(kind, **methods):
    return type("Own", (kind,), methods)


class Doubled(Field):
    calls = 0

    def numericalize(self, data):
        self.calls += 1
        numbers = super().numericalize(data)
        return None if numbers is None else np.repeat(numbers, 2)


class Reversed(Field):
    def preprocess(self, data):
        return super().preprocess(data[::-1])


def test_preprocess_is_obeyed_and_an_eager_vocabulary_counts_once():
    vocab = Vocab(eager=True)
    ds = loaded(Reversed("x", numericalizer=vocab, keep_raw=True), "ab cd", "ab")
    assert list(ds.x) == [("dc ba", ["dc", "ba"]), ("ba", ["ba"])]
    assert vocab.get_freqs() == {"ba": 2, "dc": 1}
    loaded(Field("x", numericalizer=vocab), "dc")
    assert vocab.get_freqs() == {"ba": 2, "dc": 2}


def test_a_multioutput_fields_preprocess_is_obeyed():
    kind = overriding(MultioutputField, preprocess=lambda self, data: [("b", (data, 2)), ("a", (None, [data]))])
    assert loaded(kind([Field("a"), Field("b")]), "x y")[0] == {"a": (None, ["x y"]), "b": ("x y", 2)}


@pytest.mark.parametrize(
    ("result", "error", "match"),
    [
        (lambda data: ("x", (None, [data])), TypeError, r"(?s)\(name, \(raw, tokens\)\).*row 0"),
        (lambda data: [("x", (None, None))], fl.DataError, "row 0.*allow_missing_data"),
        (lambda data: [("x", (None, [{"a": 1}[data]]))], KeyError, r'(?s)field "x".*row 1'),
    ],
)
def test_a_fault_of_preprocess_names_its_row(result, error, match):
    with pytest.raises(error, match=match):
        loaded(overriding(Field, preprocess=lambda self, data: result(data))("x"), "a", "b")


def test_numericalize_is_obeyed_by_iterators_loaders_and_pickles():
    ds = loaded(Doubled("x", numericalizer=Vocab(), include_lengths=True, allow_missing_data=True), "a b", "b", None)
    for rows in ds, pickle.loads(pickle.dumps(ds)):
        (((ids, lengths),),) = Iterator(rows, shuffle=False)
        assert (ids.tolist(), lengths.tolist()) == ([[3, 3, 2, 2], [2, 2, 1, 1], [-1] * 4], [4, 2, 0])
        (batch,) = fl.DataLoader(rows[:2], 2, num_workers=2)
        assert (batch["x"].tolist(), batch["x_lengths"].tolist()) == (ids[:2].tolist(), [4, 2])
    assert ds.batch().x[1].tolist() == [4, 2, 0]


@pytest.mark.parametrize(("uncached", "calls"), [(False, 2), (True, 6)])
def test_numericalize_runs_once_a_row_unless_caching_is_off(uncached, calls):
    field = Doubled("x", numericalizer=Vocab(), disable_numericalize_caching=uncached)
    ds = loaded(field, "a", "b")
    for _ in range(3):
        ds.take([0, 1])
    assert field.calls == calls


def test_labels_keep_their_shapes():
    label = overriding(LabelField, numericalize=lambda self, data: len(data[1]) / 2)("y")
    tags = overriding(MultilabelField, numericalize=lambda self, data: MultilabelField.numericalize(self, data) * 0.5)
    batch = loaded((label, tags("tags", "split")), "a b", "b").take([0, 1])
    assert (batch["y"].tolist(), batch["tags"].tolist()) == ([1.5, 0.5], [[0.5, 0.5], [0.5, 0]])


def test_anything_but_numbers_needs_disable_batch_matrix():
    kind = overriding(Field, numericalize=lambda self, data: set(data[1]))
    with pytest.raises(fl.DataError, match=r"row 0.*must give numbers.*disable_batch_matrix=True"):
        loaded(kind("x"), "a b").batch()
    assert loaded(kind("x", disable_batch_matrix=True), "a b").batch().x == [{"a", "b"}]


def test_rows_that_numericalize_makes_uneven_need_a_padding_id():
    kind = overriding(Field, numericalize=lambda self, data: [7] * int(data[1]))
    with pytest.raises(fl.DataError, match=r"row 1: .*no padding id"):
        loaded(kind("x", None), "2", "1").batch(add_padding=True)
    assert loaded(kind("x", None, padding_token=0), "2", "1").batch(add_padding=True).x.tolist() == [[7, 7], [7, 0]]


def test_a_subclass_may_keep_attributes_that_are_named_as_the_properties():
    field = overriding(Field)("x")
    field.is_target = "its own"
    assert (field.is_target, Field("x").is_target) == ("its own", False)
    with pytest.warns(UserWarning, match="assigning use_vocab has no effect"):
        Field("x").use_vocab = True


class Letters:
    """It has a field's methods, and does not extend Field."""

    name, seen, order = "x", "", ""

    def preprocess(self, data):
        return [("x", (None, list(data)))]

    def update_vocab(self, tokens):
        self.seen += "".join(tokens)

    def finalize(self):
        self.order = sorted(set(self.seen))

    def numericalize(self, data):
        return list(map(self.order.index, data[1]))


def test_an_object_with_a_fields_methods_serves_as_one():
    ds = loaded(letters := Letters(), "ca", "bc")
    ds.finalize_fields()
    assert ds.fields == (ds.field("x"),) == (letters,)
    assert pickle.loads(pickle.dumps(ds)).batch(add_padding=True).x.tolist() == [[2, 0], [1, 2]]


def test_a_hook_on_single_words_runs_once_for_each_and_gives_what_python_gives():
    class Initials(WordHook):
        seen = 0

        def _changed(self, words):
            self.seen += len(words)
            return [word[0] for word in words]

    def result(hook, *last):
        vocab = Vocab(specials=(PAD(), EOS()), keep_freqs=True)
        field = Field("x", numericalizer=vocab, posttokenize_hooks=hook, allow_missing_data=True)
        ds = loaded(field, *["bb ab aa", "ba cc"] * 600, *last)
        return ds.examples, ds.column("x").tolist(), vocab.get_freqs()

    hook = Initials()
    for last in (), ("dd ac", None):  # a block with a missing value is tokenized in Python
        assert result(hook, *last) == result(lambda *pair: Initials()(*pair), *last)
        assert last or hook.seen == 5


def test_an_override_counts_if_it_is_wrapped_or_assigned():
    @functools.wraps(Field.preprocess)
    def backwards(self, data):
        return Field.preprocess(self, data[::-1])

    assigned = Field("x")
    assigned.preprocess = functools.partial(backwards, assigned)
    for field in overriding(Field, preprocess=backwards)("x"), assigned:
        assert loaded(field, "ab").as_dict() == {"x": [["ba"]]}


def test_a_preprocess_that_counts_for_itself_is_not_counted_again():
    def preprocess(self, data):
        self.update_vocab(list(data))
        return [(self.name, (None, list(data)))]

    vocab = Vocab(eager=True)
    loaded(overriding(Field, preprocess=preprocess)("x", numericalizer=vocab), "aab")
    assert vocab.get_freqs() == {"a": 2, "b": 1}


def test_an_override_that_is_not_called_is_warned_of():
    with pytest.warns(UserWarning, match="ignores its own preprocess, since a MultioutputField"):
        loaded(MultioutputField([Reversed("x")]), "ab")
    with pytest.warns(UserWarning, match="ignores its own update_vocab"):
        overriding(Field, update_vocab=lambda self, tokens: None)("x", numericalizer=Vocab())
    vocab = overriding(Vocab, numericalize=lambda self, data: [7] * len(data))()
    with pytest.warns(UserWarning, match="own numericalize.*disable_numericalize_caching=True"):
        Field("x", numericalizer=vocab)
    assert loaded(Field("x", numericalizer=vocab, disable_numericalize_caching=True), "a").column("x").tolist() == [[7]]
