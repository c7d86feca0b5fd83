"""What a stream that is made from one other stream passes through."""

from typing import Any

from feedline.data.identity import Identity
from feedline.data.stream import Cursor, Stream


class Derived(Stream):
    def __init__(self, parent: Stream, kind: str, *detail: Any) -> None:
        self._parent = parent
        self._kind = kind
        self._detail = detail
        self._traits = parent._traits

    @property
    def _seeks(self) -> bool:
        return self._parent._seeks

    def _identity(self) -> Identity:
        return self._parent._identity().then(self._kind, *self._detail)

    def _describe(self) -> str:
        return f"{self._parent._describe()} > {self._kind}"


class CountingCursor:
    """Reads from another cursor, and counts the rows that it passes on."""

    def __init__(self, inner: Cursor, state: Any | None) -> None:
        self.inner = inner
        self.count: int = 0 if state is None else state[0]

    @staticmethod
    def inner_state(state: Any | None) -> Any | None:
        return None if state is None else state[1]

    @property
    def stride(self) -> int | None:
        return self.inner.stride

    def state(self) -> Any:
        return [self.count, self.inner.state()]

    def close(self) -> None:
        self.inner.close()
