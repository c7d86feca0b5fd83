"""Making examples one at a time, from records in several formats."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

from feedline import arguments
from feedline.data.pickling import Picklable
from feedline.errors import DataError, quoted, warn
from feedline.text.example import Example
from feedline.text.loading import fields_in
from feedline.text.tokenizers import library


class ExampleFormat(Enum):
    """The formats of `ExampleFactory.from_format`.

    >>> ExampleFormat("json")
    <ExampleFormat.JSON: 'json'>
    """

    LIST = "list"
    DICT = "dict"
    CSV = "csv"
    NLTK = "nltk"
    XML = "xml"
    JSON = "json"


class RecordError(DataError, ValueError):
    """A record lacks a value. Podium's programs expect a ValueError."""


class ExampleFactory(Picklable):
    """Tokenizes one record at a time, for `Dataset(examples, fields)`. `TabularDataset` is much faster for many.

    Args:
        fields: As in `TabularDataset`: a list for records whose values have an order, or a dict for those with names.

    >>> from feedline.text import Field, LabelField
    >>> ExampleFactory([Field("text"), LabelField("label")]).from_list(["a gem", "good"])
    Example({
        text: (None, ['a', 'gem']),
        label: (None, 'good')
    })
    """

    def __init__(self, fields: Any) -> None:
        if not isinstance(fields, Mapping | list | tuple):
            raise TypeError(f"fields must be a dict or a list, not {quoted(fields)}")
        self.fields = {k: v for k, v in fields.items() if v is not None} if isinstance(fields, Mapping) else fields

    def from_list(self, data: Iterable[Any]) -> Example:
        """From a value for each entry of a list of fields. Values beyond the last entry are not read.

        >>> from feedline.text import Field
        >>> ExampleFactory([None, Field("text")]).from_list([7, "a gem"]).text
        (None, ['a', 'gem'])
        """
        if isinstance(self.fields, Mapping):
            raise TypeError("these values have no names, so the factory needs a list of fields, and not a dict")
        if isinstance(data, str | bytes | Mapping):
            raise TypeError(f"from_list takes a list of values, not {quoted(data, 100)}. See from_csv and from_dict")
        values = list(data)
        if any(entry is not None for entry in self.fields[len(values) :]):
            raise RecordError(
                f"fields lists {len(self.fields)} values, but found {quoted(values, 100)}. Mend the record."
            )
        return _example(zip(self.fields, values, strict=False))

    def from_dict(self, data: Mapping[Any, Any]) -> Example:
        """From a dict. A key that it lacks is a missing value.

        >>> from feedline.text import Field
        >>> ExampleFactory({"review": Field("text")}).from_dict({"review": "a gem"}).text
        (None, ['a', 'gem'])
        """
        return _example((entry, data.get(name)) for name, entry in self._named().items())

    def from_json(self, data: str) -> Example:
        """From a JSON object.

        >>> from feedline.text import Field
        >>> ExampleFactory({"review": Field("text")}).from_json('{"review": "a gem"}').text
        (None, ['a', 'gem'])
        """
        if not isinstance(record := json.loads(data), dict):
            raise RecordError(f"expected a JSON object, found {quoted(data, 100)}. Mend the record.")
        return self.from_dict(record)

    def from_csv(self, data: str, field_to_index: Mapping[Any, int] | None = None, delimiter: str = ",") -> Example:
        """From one row of a CSV file, whose cells reach the fields as text.

        Args:
            data: The row.
            field_to_index: With a dict of fields, the place of each key's cell.
            delimiter: What separates the cells.

        >>> from feedline.text import Field
        >>> ExampleFactory({"review": Field("text")}).from_csv('7,"a gem, too"', {"review": 1}).text
        (None, ['a', 'gem,', 'too'])
        """
        cells = next(csv.reader([data], delimiter=delimiter))
        if not isinstance(self.fields, Mapping):
            if field_to_index is not None:
                warn("from_csv ignores field_to_index, since a list of fields takes the cells in order. Give a dict.")
            return self.from_list(cells)
        if field_to_index is None:
            raise TypeError("with a dict of fields, from_csv needs field_to_index, the place of each key's cell")
        if max(field_to_index.values(), default=-1) >= len(cells):
            raise RecordError(f"field_to_index reaches beyond the cells {quoted(cells, 100)}. Mend the record.")
        return self.from_dict({name: cells[place] for name, place in field_to_index.items()})

    def from_xml_str(self, data: str) -> Example:
        """From XML. Each key of the fields is the tag of the root or of a child, or a path such as "head/title".

        >>> from feedline.text import Field
        >>> ExampleFactory({"review": Field("text")}).from_xml_str("<row><review>a gem</review></row>").text
        (None, ['a', 'gem'])
        """
        from xml.etree import ElementTree

        root, values = ElementTree.fromstring(data), {}
        for name in self._named():
            if (node := root.find(name)) is None and root.tag != name:
                raise RecordError(f"found no element {quoted(name)} in {quoted(data, 100)}. Check the keys of fields.")
            element = root if node is None else node
            values[name] = element.text
            if "".join(element.itertext()).strip() != (element.text or "").strip():
                warn(
                    f"the element {quoted(name)} has tags inside it, and only the text before the first is read. For "
                    'all of it, give "".join(element.itertext()) to from_dict.'
                )
        return self.from_dict(values)

    def from_fields_tree(
        self, data: str, subtrees: bool = False, label_transform: Callable[[str], Any] | None = None
    ) -> Any:
        """From a tree in brackets, for a list of two fields: its words, and its label. It needs NLTK.

        Args:
            data: The tree, such as "(4 (2 A) (4 gem))".
            subtrees: Give a list, with an example for every node, parents first.
            label_transform: Changes each label.
        """
        tree = library("nltk.tree").Tree.fromstring(data)
        examples = [
            self.from_list([" ".join(node.leaves()), (label_transform or str)(node.label())])
            for node in (tree.subtrees() if subtrees else [tree])
        ]
        return examples if subtrees else examples[0]

    def from_format(self, data: Any, format_tag: ExampleFormat | str) -> Any:
        """By the method for a format.

        Args:
            data: The record.
            format_tag: An `ExampleFormat`, or its name.

        >>> from feedline.text import Field
        >>> ExampleFactory([Field("text")]).from_format("a gem", "csv").text
        (None, ['a', 'gem'])
        """
        name = format_tag.value if isinstance(format_tag, ExampleFormat) else format_tag
        if not isinstance(name, str):
            raise TypeError(f"format_tag must be an ExampleFormat or its name, not {quoted(format_tag)}")
        name = arguments.one_of("format_tag", name.lower(), *(format.value for format in ExampleFormat))
        return getattr(self, "from_" + {"nltk": "fields_tree", "xml": "xml_str"}.get(name, name))(data)

    def _named(self) -> Mapping[Any, Any]:
        if not isinstance(self.fields, Mapping):
            raise TypeError("these values have names, so the factory needs a dict of fields, and not a list")
        return self.fields


def _example(values: Iterable[tuple[Any, Any]]) -> Example:
    """Given each entry of the fields with its value."""
    return Example(pair for entry, value in values for field in fields_in(entry) for pair in field.preprocess(value))
