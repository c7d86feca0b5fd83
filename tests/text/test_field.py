import math
import pickle
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from feedline.text import (
    PAD,
    Field,
    Iterator,
    LabelField,
    MultilabelField,
    MultioutputField,
    SingleBatchIterator,
    TabularDataset,
    Vocab,
)
from feedline.text.preproc import RegexReplace, remove_stopwords


def of(field, *values):
    return TabularDataset({"x": list(values)}, {"x": field})


def batch(field, *values):
    return next(iter(SingleBatchIterator(of(field, *values), shuffle=False)))[field.name]


def test_hooks_run_in_order_and_can_be_added_and_removed():
    field = Field("x", keep_raw=True, pretokenize_hooks=[RegexReplace([("-", " ")])])
    field.add_pretokenize_hook(str.lower)
    field.add_posttokenize_hook(remove_stopwords(["a"]))
    field.add_posttokenize_hook(lambda raw, tokens: (raw + "!", reversed(tokens)))
    before = of(field, "A real-Gem")
    field.remove_pretokenize_hooks()
    field.remove_posttokenize_hooks()
    assert before[0].x == ("a real gem!", ["gem", "real"])
    assert of(field, "A real-Gem")[0].x == ("A real-Gem", ["A", "real-Gem"])


@pytest.mark.parametrize(
    ("tokenizer", "tokens"), [("split", ["a,b", "c"]), ("split-,", ["a", "b c"]), (list, [*"a,b c"]), (None, "a,b c")]
)
def test_tokenizers(tokenizer, tokens):
    assert of(Field("x", tokenizer), "a,b c")[0].x == (None, tokens)


def test_a_tuple_of_fields_reads_one_column():
    row = of((Field("chars", list), Field("words")), "a b")[0]
    assert row == {"chars": (None, ["a", " ", "b"]), "words": (None, ["a", "b"])}


def test_a_multioutput_field_tokenizes_once_and_keeps_its_outputs_apart():
    seen = []

    def drop_last(raw, tokens):
        tokens.pop()
        return raw, tokens

    outputs = [Field("short", posttokenize_hooks=drop_last), Field("whole", keep_raw=True)]
    field = MultioutputField(outputs, lambda text: seen.append(text) or text.split(), pretokenization_hooks=[str.lower])
    assert of(field, "A b")[0] == {"short": (None, ["a"]), "whole": ("a b", ["a", "b"])}
    assert seen == ["a b"]


def test_outputs_that_share_the_kernels_have_vocabularies_of_their_own():
    outputs = [Field("x", numericalizer=Vocab(specials=())), Field("y", numericalizer=Vocab(max_size=3))]
    got = of(MultioutputField(outputs), "a b b").take([0])
    assert (got["x"].tolist(), got["y"].tolist()) == ([[1, 0, 0]], [[0, 2, 2]])


@pytest.mark.parametrize(("uncached", "expected"), [(False, {"a": 1, "bb": 1}), (True, {"a": 6, "bb": 2})])
def test_a_numericalizer_runs_once_a_distinct_token_unless_told_otherwise(uncached, expected):
    calls = Counter()

    def size(token):
        calls[token] += 1
        return len(token)

    field = Field("x", numericalizer=size, padding_token=0, disable_numericalize_caching=uncached)
    first, second = of(field, "a bb", "a"), of(field, "a")
    for _ in range(2):
        assert first.take([0, 1])["x"].tolist() == [[1, 2], [1]]
        assert second.take([0])["x"].tolist() == [[1]]
    assert calls == expected


def test_a_vocabulary_with_its_own_numericalize_is_asked_for_each_batch():
    class Reversed(Vocab):
        def numericalize(self, data):
            return super().numericalize(data)[::-1]

    field = Field("x", numericalizer=Reversed(), disable_numericalize_caching=True)
    assert batch(field, "a b", "a").tolist() == [[3, 2], [2, 1]]


def test_numbers_keep_their_type_and_may_be_vectors():
    assert batch(LabelField("x", float), "0.5", "2").tolist() == [[0.5], [2.0]]
    assert batch(Field("x", None), 3, 4).dtype == np.int64
    assert batch(Field("x", None, padding_token=0), [1, 2], [3]).tolist() == [[1, 2], [3, 0]]
    vectors = batch(Field("x", numericalizer=lambda token: np.float32([len(token), 1]), padding_token=0), "a bb", "a")
    assert (vectors.dtype, vectors.tolist()) == (np.float32, [[[1, 1], [2, 1]], [[1, 1], [0, 0]]])
    assert [repr(row.x[1]) for row in of(Field("x", lambda _: [1, 1.0, True, "1"]), "")] == ["[1, 1.0, True, '1']"]


def test_fixed_length_cuts_and_pads_and_lengths_count_real_tokens():
    ids, lengths = batch(Field("x", numericalizer=Vocab(), fixed_length=2, include_lengths=True), "a b c", "a", "")
    assert (ids.tolist(), lengths.tolist()) == ([[2, 3], [2, 1], [1, 1]], [2, 1, 0])


def test_rows_stay_apart_without_a_matrix_or_a_numericalizer():
    rows = batch(Field("x", numericalizer=Vocab(), disable_batch_matrix=True, allow_missing_data=True), "a b", None)
    assert (rows[0].tolist(), rows[1]) == ([2, 3], None)
    assert batch(Field("x"), "a b", "c") == [["a", "b"], ["c"]]


def test_missing_values_become_their_token_where_they_are_allowed():
    options = {"allow_missing_data": True, "missing_data_token": -7}
    ids, lengths = batch(Field("x", numericalizer=Vocab(), include_lengths=True, **options), "a b", None)
    assert (ids.tolist(), lengths.tolist()) == ([[2, 3], [-7, -7]], [2, 0])
    assert batch(LabelField("x", **options), "a", None, "").tolist() == [[0], [-7], [-7]]
    assert batch(LabelField("x", float, **options), 0.5, math.nan).tolist() == [[0.5], [-7]]
    assert batch(MultilabelField("x", **options), ["a", "b"], None).tolist() == [[1, 1], [-7, -7]]
    assert of(Field("x", allow_missing_data=True), None)[0].x == (None, None)
    only_missing = batch(LabelField("x", int, allow_missing_data=True, missing_data_token=2**40), None)
    assert (only_missing.dtype, only_missing.tolist()) == (np.int64, [[2**40]])


def test_multilabel_rows_are_multi_hot():
    assert batch(MultilabelField("x"), ["b", "a"], [], ["a"]).tolist() == [[1, 1], [0, 0], [1, 0]]
    assert batch(MultilabelField("x", "split", int, 4), "3 0").tolist() == [[1, 0, 0, 1]]
    with pytest.raises(fl.DataError, match=r'row 1, .*field "x" has 2 classes'):
        batch(MultilabelField("x", num_of_classes=2), ["a", "b"], ["c"])


def test_a_field_pickles_with_its_lambdas():
    field = Field("x", lambda text: text.split("-"), numericalizer=lambda token: len(token), padding_token=0)
    field.add_pretokenize_hook(lambda raw: raw + "-c")
    field.add_posttokenize_hook(lambda raw, tokens: (raw, tokens[1:]))
    assert batch(pickle.loads(pickle.dumps(field)), "a-bb").tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Field(3),
        lambda: Field("x", "whitespace"),
        lambda: Field("x", 3),
        lambda: Field("x", numericalizer=Vocab),
        lambda: Field("x", numericalizer={"a": 0}),
        lambda: Field("x", padding_token=PAD()),
        lambda: Field("x", fixed_length=0),
        lambda: Field("x", pretokenize_hooks=["lower"]),
        lambda: LabelField("x", Vocab()),
        lambda: MultilabelField("x", numericalizer=int),
        lambda: MultioutputField(["x"]),
        lambda: of((Field("x"), Field("x")), "a"),
        lambda: of("text", "a"),
        lambda: of(None, "a"),
        lambda: RegexReplace([("(", "")]),
        lambda: RegexReplace(("ab", "c")),
    ],
)
def test_wrong_arguments_are_refused(make):
    with pytest.raises((ValueError, TypeError)):
        make()


class TestErrorsNameTheFieldAndTheRow:
    @pytest.fixture(params=["rows.csv", "rows.tsv"])
    def path(self, request, tmp_path):
        path = tmp_path / request.param
        text = "review,stars\n" + "good,5\n" * 1500 + "bad,\n"
        path.write_text(text if path.suffix == ".csv" else text.replace(",", "\t"))
        return path

    def test_a_missing_column(self, path):
        with pytest.raises(fl.DataError, match=r'line 2, column "txt": the field "text" .* only .*review.*stars'):
            TabularDataset(path, {"txt": Field("text")})

    def test_a_missing_value(self, path):
        with pytest.raises(fl.DataError, match=r'line 1502, column "stars": .*field "label".*allow_missing_data'):
            TabularDataset(path, {"stars": LabelField("label")})
        with pytest.raises(fl.DataError, match=r'row 1, .*field "x" is missing'):
            of(Field("x"), "a", None)

    @pytest.mark.parametrize("where", ["pretokenize_hooks", "tokenizer", "posttokenize_hooks"])
    def test_a_hook_that_raises(self, path, where):
        def hook(raw, *tokens):
            {"good": None}[raw]
            return (raw, *tokens) if tokens else raw

        with pytest.raises(KeyError, match=r'(?s)bad.*field "text".*row 1500 \(.*sv, line 1502\)'):
            TabularDataset(path, {"review": Field("text", **{where: hook})})

    def test_a_hook_that_forgets_the_raw_text(self):
        with pytest.raises(TypeError, match=r'(?s)must return \(raw, tokens\).*field "x".*row 0'):
            of(Field("x", posttokenize_hooks=lambda raw, tokens: tokens), "a b")

    def test_a_value_of_the_wrong_kind(self):
        with pytest.raises(fl.DataError, match=r'row 0, .*field "x" splits text, but found 3'):
            of(Field("x"), 3)
        with pytest.raises(fl.DataError, match=r'row 0, .*field "x" takes one label.*MultilabelField'):
            of(LabelField("x"), ["a", "b"])
        with pytest.raises(fl.DataError, match=r'row 0, .*field "x" takes one label'):
            of(MultioutputField([LabelField("x")]), "a b")

    def test_a_numericalizer_that_fails_but_only_on_a_row_that_is_read(self):
        ds = of(LabelField("x", int), "1", "n/a")
        assert ds[:1].column("x").tolist() == [1]
        with pytest.raises(ValueError, match=r'(?s)invalid literal.*field "x".*row 1'):
            list(Iterator(ds))
        with pytest.raises(fl.DataError, match=r'row 0, .*field "x" must give a number, but gave None'):
            batch(LabelField("x", {}.get), "a")

    @pytest.mark.parametrize("numericalizer", [len, Vocab.from_itos(["a", "b"])])
    def test_a_field_with_no_padding_id(self, numericalizer):
        ds = of(Field("x", numericalizer=numericalizer), "a b", "b a", "a")
        with pytest.raises(fl.DataError, match=r'row 2: the field "x" has no padding id.*padding_token='):
            Iterator(ds)
        assert [len(list(it)) for it in (Iterator(ds, batch_size=1), Iterator(ds[:2]))] == [3, 1]
        assert isinstance(next(iter(fl.DataLoader(ds, 3)))["x"], fl.Ragged)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Field("x", numericalizer=Vocab(), pretokenize_hooks=str.lower, keep_raw=True, allow_missing_data=True),
        lambda: Field("x", list, numericalizer=ord, allow_missing_data=True),
        lambda: LabelField("x", None, True),
        lambda: MultilabelField("x", "split", allow_missing_data=True),
    ],
)
def test_a_fields_own_methods_give_what_a_dataset_holds(make):
    values = ["A b a", "b", None]
    ds = of(field := make(), *values)
    assert [field.preprocess(value) for value in values] == [(("x", pair),) for pair in ds.x]
    *numbers, gap = map(field.numericalize, ds.x)
    assert ([row.tolist() for row in numbers], gap) == ([row.tolist() for row in ds.batch().x[:2]], None)


def test_one_row_is_padded_or_cut_on_either_side():
    pad = Field("x", padding_token=9, allow_missing_data=True).pad_to_length
    found = (
        pad([1, 2], 3),
        pad([1, 2], 3, 7, pad_left=True),
        pad([1, 2], 1, truncate_left=True),
        pad(None, 2),
        pad([], 1),
    )
    assert [row.tolist() for row in found] == [[1, 2, 9], [7, 1, 2], [2], [-1, -1], [9]]
    with pytest.raises(ValueError, match="custom_pad_symbol"):
        Field("x").pad_to_length([1], 2)
    assert Field("x").pad_to_length([1], 2, custom_pad_symbol=0.5).tolist() == [1, 0.5]


def test_the_label_fields_give_lists_and_lengths():
    both = MultioutputField([MultilabelField("tags", include_lengths=True)])
    both.add_output_field(MultilabelField("listed", disable_batch_matrix=True))
    (tags, lengths), listed, label = of((both, LabelField("y", disable_batch_matrix=True)), "a b", "c").batch(True)
    assert tags.tolist() == [row.tolist() for row in listed] == [[1, 1, 0], [0, 0, 1]]
    assert (lengths.tolist(), type(label)) == ([3, 3], list)
