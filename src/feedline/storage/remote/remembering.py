"""A store's answers, kept for one call of `read` or `stream`, which looks at a folder before it lists its files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from feedline.storage.remote.address import Address

T = TypeVar("T")

_answers = ContextVar[dict[tuple[str, str], Any] | None]("answers", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """All the addresses that are asked about within it must have the same options."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


def remembered(question: str, address: Address, ask: Callable[[], T]) -> T:
    if (answers := _answers.get()) is None:
        return ask()
    if (key := (question, address.url)) not in answers:
        answers[key] = ask()
    answer: T = answers[key]
    return answer
