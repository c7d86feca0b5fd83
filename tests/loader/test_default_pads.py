"""A source may say how its columns are padded, as a text dataset does."""

import feedline as fl
from feedline.data.traits import Traits


def rows(pad=9):
    dataset = fl.as_dataset({"ids": [[1, 2], [3]], "tags": [[4], [5, 6]]})
    dataset._traits = Traits(pads={"ids": fl.Pad(pad)})
    return dataset


def first(source, **options):
    return next(iter(fl.DataLoader(source, 2, **options)))


def test_a_column_with_a_pad_of_its_own_is_padded_unasked():
    batch = first(rows())
    assert batch["ids"].tolist() == [[1, 2], [3, 9]]
    assert isinstance(batch["tags"], fl.Ragged)


def test_the_loaders_pad_wins_for_the_columns_that_it_covers():
    assert first(rows(), pad={"tags": 0})["ids"].tolist() == [[1, 2], [3, 9]]
    assert first(rows(), pad={"ids": 0})["ids"].tolist() == [[1, 2], [3, 0]]
    assert first(rows(), pad=7)["ids"].tolist() == [[1, 2], [3, 7]]
    assert first(rows(), collate_fn=lambda rows: [len(row["ids"]) for row in rows]) == [2, 1]


def test_the_pad_follows_its_column_through_built_in_work():
    moved = fl.concat([rows(), rows()]).rename({"ids": "x"}).keep("x").cache()[:2]
    assert first(moved)["x"].tolist() == [[1, 2], [3, 9]]
    assert list(first(rows().keep("tags"))) == ["tags"]


def test_the_pad_is_forgotten_where_it_may_no_longer_hold():
    assert isinstance(first(rows().map(dict))["ids"], fl.Ragged)
    assert isinstance(first(fl.concat([rows(), rows(8)]))["ids"], fl.Ragged)
