"""Rows and batches whose fields are also attributes, and the layout of the text classes' reprs."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def outline(owner: object, attributes: Mapping[str, object]) -> str:
    lines = ",\n".join(f"{name}: {value}" for name, value in attributes.items())
    return f"{type(owner).__name__}({{\n{textwrap.indent(lines, '    ')}\n}})"


def listing(items: Iterable[object]) -> str:
    return "[\n" + textwrap.indent(",\n".join(map(repr, items)), "    ") + "\n]"


class ByField(dict[str, Any]):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this {type(self).__name__} has no field {name!r}. It has {list(self.keys())}")
        return self[name]

    def __repr__(self) -> str:
        return outline(self, {name: repr(value) for name, value in self.items()})


class Example(ByField):
    """A row of a text dataset: a dict that has `(raw, tokens)` for each field, also as an attribute.

    It is made when it is asked for, so changing it does not change the dataset.

    >>> example = Example(text=(None, ["a", "gem"]))
    >>> example.text
    (None, ['a', 'gem'])
    """

    __slots__ = ()

    @staticmethod
    def with_fields(fields: Any) -> Any:
        """`ExampleFactory(fields)`.

        >>> from feedline.text import Field
        >>> Example.with_fields([Field("text")]).from_list(["a gem"]).text
        (None, ['a', 'gem'])
        """
        from feedline.text.factory import ExampleFactory

        return ExampleFactory(fields)


class Batch(ByField):
    """Unpacks into its values, as in `text, label = batch`."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())
