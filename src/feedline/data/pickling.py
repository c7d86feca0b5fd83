"""Pickles that carry a format version, and users' lambdas and notebook functions."""

import functools
from typing import TYPE_CHECKING, Any

from feedline import compat
from feedline.errors import FeedlineError
from feedline.executors.by_value import ByValue

VERSION = 4

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock. All objects share that, so workers that go through nested sources deadlock."""

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


class Picklable:
    """A pickle holds the module, name and attributes of such a class, so renaming one needs a line in `compat`."""

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        attributes = {}
        for name, value in vars(self).items():
            if not isinstance(getattr(type(self), name, None), functools.cached_property):
                attributes[name] = ByValue(value) if callable(value) else value
        return VERSION, attributes

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        version, attributes = state
        _check(version)
        # copy.copy hands the state over without pickling it, so its functions are still wrapped.
        compat.restore(self, {name: v.function if isinstance(v, ByValue) else v for name, v in attributes.items()})

    def _made_again(self, *arguments: Any) -> tuple[Any, ...]:
        """What `__reduce__` gives for a class that is pickled as its arguments, such as one that maps files."""
        return _make, (VERSION, type(self), *arguments)


def _make(version: int, kind: type, *arguments: Any) -> Any:
    _check(version)
    return kind(*arguments)


def _check(version: int) -> None:
    if version > VERSION:
        raise FeedlineError(f"this pickle has format version {version}, from a newer release. Upgrade feedline.")
