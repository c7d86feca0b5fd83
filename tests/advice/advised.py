"""Checking that an error gives a piece of advice, before a test follows it."""

from contextlib import contextmanager

import pytest


@contextmanager
def advised(kind, *phrases):
    """As `pytest.raises`, for a message that holds each of these phrases, letter for letter."""
    with pytest.raises(kind) as caught:
        yield
    for phrase in phrases:
        assert phrase in str(caught.value)
