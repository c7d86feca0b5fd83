"""A warning for programs that assign to what only a constructor sets."""

import inspect
from typing import TYPE_CHECKING, Any

from feedline.errors import warn


class FixedSettings:
    """Its constructor's arguments are kept under private names, so assigning one by its own name has no effect."""

    if not TYPE_CHECKING:  # a type checker would take it to allow any attribute

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            kind = type(self)
            ours = kind.__module__.startswith("feedline.")  # a user's subclass may read the attribute itself
            if ours and not name.startswith("_") and name in inspect.signature(kind).parameters:
                warn(f"assigning {name} has no effect. Make a new {kind.__name__}, with {name} as an argument.")
