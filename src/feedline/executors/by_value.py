"""Lets the standard pickler take lambdas and a notebook's functions."""

from typing import Any


class ByValue:
    """Unpickles as the function itself."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return cloudpickle.loads, (cloudpickle.dumps(self.function),)
