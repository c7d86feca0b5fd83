"""Braces in a path, as in "shard-{000..127}.tar" and "{train,dev}.csv"."""

import math
import re
from collections.abc import Sequence
from itertools import product

from feedline.errors import quoted

MOST_NAMES = 1_000_000
_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}(?:\.\.[1-9]\d{0,17})?|[^{},]*(?:,[^{},]*)+)\}")


def expanded(path: str) -> list[str]:
    """The paths that it stands for, in the order in which a shell gives them. None, if it has no such braces."""
    parts = _BRACES.split(path)
    if len(parts) == 1:
        return []
    choices = [_choices(part) if place % 2 else ([part], 0) for place, part in enumerate(parts)]
    if (count := math.prod(len(values) for values, _ in choices)) > MOST_NAMES:
        braces = quoted("".join(f"{{{part}}}" for part in parts[1::2]))
        raise ValueError(f"{braces} stands for {count:,} paths, and the limit is {MOST_NAMES:,}. Use * in its place.")
    return list(map("".join, product(*([str(value).zfill(width) for value in values] for values, width in choices))))


def _choices(inside: str) -> tuple[Sequence[str | int], int]:
    """The values, and the width to which zeros fill them."""
    if "," in inside:
        return inside.split(","), 0
    first, last, *step = inside.split("..")
    sign = 1 if int(first) <= int(last) else -1
    filled = any(len(end) > 1 and end[0] == "0" for end in (first, last))
    numbers = range(int(first), int(last) + sign, sign * int(step[0] if step else 1))
    return numbers, max(len(first), len(last)) * filled
