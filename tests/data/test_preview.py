from xml.etree import ElementTree

import numpy as np

import feedline as fl


def table(dataset):
    page = ElementTree.fromstring(dataset._repr_html_())
    assert {element.tag for element in page.iter()} <= {"div", "code", "table", "tr", "th", "td"}
    return [[cell.text for cell in row] for row in page.iter("tr")]


def test_a_notebook_shows_the_first_rows_and_users_text_stays_text():
    rows = fl.as_dataset({"<b>": ["<script>1</script>\x1b"] * 9, "ids": [range(n * 13) for n in range(9)]})
    header, first, second, *rest = table(rows)
    assert (header, first) == ([None, "<b>", "ids"], ["0", "<script>1</script>\\x1b", "[]"])
    assert second[2].endswith("10, 11, ... 13 in all]")
    assert len(rest) == 3


def test_large_values_are_described_and_a_failing_row_shows_its_error():
    rows = fl.as_dataset(range(2)).map(lambda n: (np.zeros(({0: 2}[n], 3), np.uint8), bytes(5000)))
    assert table(rows)[1:] == [
        ["0", "<uint8 2 x 3>", "<5,000 bytes>"],
        ["1", "KeyError: 1"],
    ]
    assert table(rows[:0]) == [[None]]
