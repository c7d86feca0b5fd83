"""What a probe reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """A ratio that should stay at or under `limit`. `value` is None where what it is relative to is missing."""

    summary: str
    value: float | None
    limit: float
    detail: str
