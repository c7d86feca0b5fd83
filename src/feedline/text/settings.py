"""Settings that can be read as attributes, and a warning for programs that assign to them."""

import inspect
from typing import TYPE_CHECKING, Any

from feedline.errors import warn

if TYPE_CHECKING:
    setting = property
else:

    class setting(property):
        """A property that an attribute of the same name hides, since a user's subclass may keep one for itself."""

        def __get__(self, instance, owner=None):
            name = self.fget.__name__
            return (
                vars(instance)[name]
                if instance is not None and name in vars(instance)
                else super().__get__(instance, owner)
            )

        def __set__(self, instance, value):
            vars(instance)[self.fget.__name__] = value


class FixedSettings:
    """Its constructor's arguments are kept under private names, so assigning one by its own name has no effect."""

    if not TYPE_CHECKING:  # a type checker would take it to allow any attribute

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            kind = type(self)
            if name.startswith("_") or not kind.__module__.startswith("feedline."):
                return  # a user's subclass may read the attribute itself
            if name in inspect.signature(kind).parameters:
                warn(f"assigning {name} has no effect. Make a new {kind.__name__}, with {name} as an argument.")
            elif isinstance(getattr(kind, name, None), setting):
                warn(f"assigning {name} has no effect, since the {kind.__name__} works it out.")
