"""Dates and times as `strptime` spells them, a column at a time.

Arrow's own `strptime` reads 31 February as a day in March, and knows no fractions of a second.
"""

import datetime
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.memory import Array
from feedline.errors import quoted

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_TO_12, _TO_59 = "1[0-2]|0?[1-9]", "[0-5]?[0-9]"

# For each directive, the part of a time that it gives, and its text.
_DIRECTIVES = {
    "Y": ("year", "[0-9]{4}"),
    "y": ("year", "[0-9]{2}"),
    "m": ("month", _TO_12),
    "b": ("month", "|".join(name[:3] for name in _MONTHS)),
    "B": ("month", "|".join(_MONTHS)),
    "d": ("day", "3[01]|[12][0-9]|0?[1-9]"),
    "j": ("day", "[0-9]{1,3}"),
    "a": ("weekday", "|".join(name[:3] for name in _DAYS)),
    "A": ("weekday", "|".join(_DAYS)),
    "H": ("hour", "2[0-3]|[01]?[0-9]"),
    "I": ("hour", _TO_12),
    "p": ("half of the day", "am|pm"),
    "M": ("minute", _TO_59),
    "S": ("second", _TO_59),
    "f": ("fraction", "[0-9]{1,6}"),
    "z": ("zone", "z|[-+](?:2[0-3]|[01][0-9]):?[0-5][0-9]"),
}


@lru_cache(16)
def pattern_of(date_format: str) -> str:
    """A regular expression with a group for each directive. A format that cannot be read is a ValueError."""
    pattern, parts = "", set()
    for token in re.findall(r"%.?|\s+|.", date_format.strip()):
        if token.isspace():
            pattern += r"\s+"
        elif token == "%%" or token[0] != "%":
            pattern += rf"\x{{{ord(token[0]):x}}}"
        elif token[1:] not in _DIRECTIVES:
            raise ValueError(
                f"date_format has {quoted(token)}, which is none of %{', %'.join(_DIRECTIVES)}. Spell it with those, "
                "and write any other text as it stands in the file."
            )
        else:
            part, text = _DIRECTIVES[token[1]]
            if part in parts:
                raise ValueError(f"date_format gives the {part} twice, in {quoted(date_format)}")
            parts.add(part)
            pattern += f"(?P<{token[1]}>{text})"
    if not parts:
        raise ValueError(f'date_format must be as for strptime, such as "%d/%m/%Y", not {quoted(date_format)}')
    return rf"(?i)^\s*{pattern}\s*$"


def type_of_dates(cells: Sequence[str], date_format: str) -> type | None:
    """`date` or `datetime`, as the format has it, if most of the cells are written in it."""
    _, misfit = parse_dates(pa.array(cells, pa.large_string()), "datetime64[us]", date_format)
    if 2 * misfit.sum() >= len(cells):
        return None
    return datetime.datetime if re.search("<[HIMSfz]>", pattern_of(date_format)) else datetime.date


def parse_dates(text: pa.Array, dtype: str, date_format: str) -> tuple[Array, Array]:
    """The strings as `dtype`, with NaT for nulls, and a mask of those that do not fit. A zone gives the time in UTC."""
    import pyarrow.compute as pc

    found = pc.extract_regex(text, pattern_of(date_format))
    matched = arrow.from_arrow(found.is_valid())
    groups = dict(zip(found.type.names, found.drop_null().flatten(), strict=True))

    def number(key: str, default: int = 0) -> Array:
        values: Array = arrow.from_arrow(groups[key].cast(pa.int64())) if key in groups else np.array([default])
        return values

    def among(key: str, names: list[str]) -> Array:
        starts = pc.utf8_lower(pc.utf8_slice_codeunits(groups[key], 0, 3))
        return np.argmax([arrow.from_arrow(pc.starts_with(starts, name[:3])) for name in names], axis=0)  # type: ignore[no-any-return]

    year = (number("y") + 31) % 100 + 1969 if "y" in groups else number("Y", 1900)
    month = next((among(key, _MONTHS) for key in "bB" if key in groups), number("m", 1) - 1)
    period = "datetime64[Y]" if "j" in groups else "datetime64[M]"
    first = (12 * (year - 1970) + month).astype("datetime64[M]").astype(period)
    day = first.astype("datetime64[D]") + (number("j") if "j" in groups else number("d", 1)) - 1
    hour = number("H")
    if "I" in groups:
        hour = number("I") % 12 + (12 * among("p", ["am", "pm"]) if "p" in groups else 0)
    minutes = 60 * hour + number("M")
    if "z" in groups:
        groups["z"] = pc.replace_substring_regex(pc.replace_substring_regex(groups["z"], "[zZ]", "0"), "[+:]", "")
        hours, rest = np.divmod(np.abs(zone := number("z")), 100)
        minutes = minutes - np.sign(zone) * (60 * hours + rest)
    if "f" in groups:
        groups["f"] = pc.utf8_rpad(groups["f"], 6, "0")
    times = day.astype("datetime64[us]") + (60 * minutes + number("S")) * 10**6 + number("f")

    values, misfit = np.full(len(text), "NaT", dtype), np.array(arrow.from_arrow(text.is_valid()))
    values[matched] = times.astype(dtype)
    misfit[matched] = (day.astype(period) != first) | (values[matched] != times)  # a date would lose its time of day
    return values, misfit
