import random
from dataclasses import make_dataclass
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pytest

import feedline as fl
from feedline.formats.csv.dates import parse_dates

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def by_strptime(text, spelling):
    try:
        time = datetime.strptime(text, spelling)
    except ValueError:
        return None
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%y %I:%M %p", "%Y%m%d", "%a %b %d %H:%M:%S %z %Y", "%A, %d. %B %Y", "%H:%M:%S.%f", "%Y年%j%%"],
)
def test_dates_are_those_of_strptime(spelling):
    rng, texts = random.Random(spelling), []
    for _ in range(300):
        zone = timezone(timedelta(minutes=30 * rng.randint(-20, 20)))
        text = (datetime(1950, 1, 1, tzinfo=zone) + timedelta(seconds=rng.uniform(0, 3e9))).strftime(spelling)
        texts += [text, text.upper(), text.replace("0", "", 1), text.replace("28", "31"), text[:-2], text + "x"]
    texts = [text for text in texts if text == text.strip()]
    values, misfit = parse_dates(pa.array(texts), "datetime64[us]", spelling)
    found = [None if bad else value for value, bad in zip(values.tolist(), misfit, strict=True)]
    assert found == [by_strptime(text, spelling) for text in texts]


def test_the_schema_or_else_the_values_say_which_columns_hold_dates(write, source):
    path = write("a.csv", "day,n,other\n31/01/2024,1,1/2/2024\n,2,1/3/2024\n")
    first, second = source(path, fl.CSV({"day": datetime}, date_format="%d/%m/%Y"))
    assert (first["day"].item(), second["day"].item(), first["other"]) == (datetime(2024, 1, 31), None, "1/2/2024")
    first, _ = source(path, fl.CSV(date_format="%d/%m/%Y"))
    assert (first["day"].item(), first["n"], first["other"].item()) == (date(2024, 1, 31), 1, date(2024, 2, 1))
    (row,) = source(write("b.csv", "7,1.2.24 9:05\n"), fl.CSV(date_format="%d.%m.%y %H:%M"))
    assert row["column_2"].item() == datetime(2024, 2, 1, 9, 5)


@pytest.mark.parametrize(("cell", "spelling"), [("31/02/2024", "%d/%m/%Y"), ("1/2/2024 9", "%d/%m/%Y %H"), ("x", "%Y")])
def test_a_date_is_never_moved_or_cut(cell, spelling, write, rows):
    with pytest.raises(fl.DataError, match=f'line 2, column "day": .*written as "{spelling}", found "{cell}"'):
        rows(write("a.csv", f"day\n{cell}\n"), fl.CSV({"day": date}, date_format=spelling))


def test_a_format_for_no_column_is_refused(write, rows):
    with pytest.raises(fl.DataError, match=r"no column of the first rows is written as .* Check date_format="):
        rows(write("a.csv", "day\n2024-01-31\n"), fl.CSV(date_format="%d/%m/%Y"))
    with pytest.raises(ValueError, match="no field of the schema is a date"):
        fl.CSV(make_dataclass("Row", [("day", str)]), date_format="%d/%m/%Y")


def test_dates_that_are_not_iso_are_advised_of(write, rows):
    with pytest.raises(fl.DataError, match='with date_format=, such as "%d/%m/%Y"'):
        rows(write("a.csv", "day\n31/01/2024\n"), fl.CSV({"day": date}))
