import pytest

import feedline as fl
from feedline.text import Dataset, Example, Field, LabelField, TabularDataset, Vocab
from feedline.text.datasets import ExampleFactory, ExampleFormat

EXPECTED = {"text": (None, ["a", "gem"]), "label": (None, "good")}


def factory(named):
    fields = [Field("text"), LabelField("label")]
    return ExampleFactory(dict(zip("ab", fields, strict=True)) if named else fields)


@pytest.mark.parametrize(
    ("format", "record"),
    [
        (ExampleFormat.LIST, ["a gem", "good"]),
        ("CSV", '"a gem",good'),
        (ExampleFormat.DICT, {"b": "good", "a": "a gem"}),
        ("json", '{"a": "a gem", "b": "good"}'),
        ("xml", "<row><b>good</b><a>a gem</a></row>"),
    ],
)
def test_each_format_gives_the_example(format, record):
    assert factory(named=format not in (ExampleFormat.LIST, "CSV")).from_format(record, format) == EXPECTED


@pytest.mark.parametrize("eager", [False, True])
def test_examples_make_the_dataset_that_loading_makes(eager):
    def fields():
        return [Field("text", numericalizer=Vocab(keep_freqs=True, eager=eager)), LabelField("label")]

    rows, own = [("a b b", "x"), ("b", "y")], fields()
    made, read = Dataset(map(Example.with_fields(own).from_list, rows), own), TabularDataset(rows, fields())
    assert made.examples == read.examples
    assert made.field("text").vocab.get_freqs() == read.field("text").vocab.get_freqs() == {"b": 3, "a": 1}


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: factory(False).from_list(["a gem"]), "lists 2 values"),
        (lambda: factory(True).from_dict({"a": "a gem"}), '"label" is missing'),
        (lambda: factory(True).from_csv("a gem", {"a": 0, "b": 1}), "beyond the cells"),
        (lambda: factory(True).from_xml_str("<a>a gem</a>"), 'no element "b"'),
    ],
)
def test_a_record_that_lacks_a_value_is_an_error(make, match):
    with pytest.raises(fl.DataError, match=match) as caught:
        make()
    assert isinstance(caught.value, ValueError)


def test_names_need_a_dict_of_fields_and_places_a_list():
    for named, record, format in (True, ["a"], "list"), (False, {}, "dict"), (True, "a,b", "csv"):
        with pytest.raises(TypeError, match="needs"):
            factory(named).from_format(record, format)
    assert factory(True).from_csv("good;a gem", {"a": 1, "b": 0}, ";") == EXPECTED


def test_a_record_of_another_shape_is_refused():
    for record in "ab", {"a gem": 1, "good": 2}:
        with pytest.raises(TypeError, match="takes a list of values"):
            factory(False).from_list(record)
    with pytest.raises(fl.DataError, match="expected a JSON object"):
        factory(True).from_json('["a gem", "good"]')


def test_what_is_not_read_is_warned_of():
    with pytest.warns(UserWarning, match='"a" has tags inside it'):
        assert factory(True).from_xml_str("<r><a>a gem <i>indeed</i></a><b>good</b></r>") == EXPECTED
    assert factory(True).from_xml_str("<r><a>a gem<br/> </a><b>good</b></r>") == EXPECTED
    with pytest.warns(UserWarning, match="ignores field_to_index"):
        assert factory(False).from_csv("a gem,good", {"text": 1, "label": 0}) == EXPECTED
