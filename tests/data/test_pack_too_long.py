"""What `pack` does with a document that is longer than a sequence."""

import random

import numpy as np
import pytest

import feedline as fl
from feedline.data.streams import cursors, packed
from tests.advice.advised import advised
from tests.batches import plain, run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:pack .* for having more than")

MODES = pytest.mark.parametrize("too_long", ["truncate", "skip", "split"])
SOURCES = {
    "table": fl.as_dataset,
    "function": lambda rows: fl.as_dataset(rows).map(dict),
    "generator": lambda rows: fl.Stream.from_generator(lambda seed: rows),
    "stream of a table": lambda rows: fl.concat([fl.as_dataset(rows), fl.Stream.from_generator(lambda seed: [])]),
}
ANY_SOURCE = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(cursors, "FIXED_READ_ROWS", 4)
    monkeypatch.setattr(packed, "WINDOW", 2)


def documents(lengths):
    return [{"ids": np.arange(length) + 100 * number} for number, length in enumerate(lengths)]


def pieces(sequences):
    found = []
    for row in sequences:
        starts = np.flatnonzero(row["position_ids"] == 0)
        assert row["segment_ids"][starts].tolist() == list(range(1, len(starts) + 1))
        found += [piece.tolist() for piece in np.split(row["ids"], starts[1:])]
    return sorted(found)


@MODES
@ANY_SOURCE
@pytest.mark.usefixtures("small_windows")
def test_exactly_the_expected_pieces_are_packed(source, too_long):
    for seed in range(5):
        rng = random.Random(seed)
        rows = documents([*(rng.randint(1, 19) for _ in range(20)), *[30] * 9, 5, 10, 1])
        cuts = [[row["ids"][start : start + 5].tolist() for start in range(0, len(row["ids"]), 5)] for row in rows]
        kept = {"split": cuts, "truncate": [cut[:1] for cut in cuts], "skip": [cut for cut in cuts if len(cut) == 1]}
        sequences = list(source(rows).pack("ids", 5, split=False, too_long=too_long))
        assert max(len(row["ids"]) for row in sequences) == 5
        assert pieces(sequences) == sorted(piece for cut in kept[too_long] for piece in cut)


@MODES
@pytest.mark.usefixtures("small_windows")
def test_a_stream_resumes_at_every_step(too_long):
    rows = SOURCES["generator"](documents([3, 12, 1, 7, 9, 9, 9, 9, 2, 4, 11, 5, 2, 2, 6, 1] * 2))

    def make(shard):
        return fl.DataLoader(rows.pack("ids", 5, split=False, too_long=too_long), 1, True, shuffle_buffer=2)

    steps, states = run_ranks(make, 1)
    for step, state in enumerate(states[:-1], 1):
        assert plain(run_ranks(make, 1, state)[0]) == plain(steps[step:])


@ANY_SOURCE
@pytest.mark.parametrize(
    ("too_long", "message"),
    [
        ("truncate", "truncated 3 of 4 documents, for having more than 3 tokens. That left 2 of them with no label"),
        ("split", "split 3 of 4 documents, for having more than 3 tokens. That left 3 of their pieces with no label"),
        ("skip", r"left out 3 of 4 documents, for having more than 3 tokens\.(?! That)"),
    ],
)
def test_one_warning_counts_the_documents_and_those_left_with_no_label(source, too_long, message):
    labels = [[-100, -100, -100, 7, 7], [-100, 7, 7, 7], [7, -100, -100, -100, 7], [-100, 7]]
    rows = source([{"ids": [7] * len(own), "labels": own} for own in labels])
    with pytest.warns(UserWarning, match=message) as caught:  # noqa: PT031 (a Dataset warns at once, a Stream as it is read)
        sequences = rows.pack(["ids", "labels"], 3, split=False, too_long=too_long)
        assert len(list(sequences)) == len(list(sequences))
    assert len(caught) == 1


@MODES
@pytest.mark.filterwarnings("error::UserWarning")
def test_it_changes_nothing_where_all_documents_fit(too_long):
    rows = fl.as_dataset(documents([3, 5, 1, 2, 4]))
    assert plain(list(rows.pack("ids", 5, split=False, too_long=too_long))) == plain(
        list(rows.pack("ids", 5, split=False))
    )


def test_each_piece_has_its_document_s_origin():
    rows = fl.as_dataset(documents([2, 11, 3])).pack("ids", 4, split=False, too_long="split")
    for index, row in enumerate(rows):
        assert [record for _, _, record in rows.origin(index)] == (row["ids"][row["position_ids"] == 0] // 100).tolist()


def test_states_and_saved_caches_tell_the_choices_apart(tmp_path):
    rows = fl.as_dataset(documents([2, 4, 3]))
    cut, whole = (rows.pack("ids", 3, split=False, too_long=too_long) for too_long in ("truncate", "split"))
    assert len(cut) == len(whole)
    assert pieces(cut.cache(tmp_path)) != pieces(whole.cache(tmp_path))
    with pytest.raises(fl.StateError):
        fl.DataLoader(cut, 1).load_state_dict(fl.DataLoader(whole, 1).state_dict())


def test_the_errors_name_the_calls_that_work():
    rows = fl.as_dataset(documents([2, 4]))
    with advised(fl.DataError, 'too_long="truncate", "skip" or "split"'):
        rows.pack("ids", 3, split=False)
    with advised(ValueError, "Leave too_long out, or give split=False"):
        rows.pack("ids", 3, split=True, too_long="skip")
    with pytest.raises(ValueError, match="too_long"):
        rows.pack("ids", 3, split=False, too_long="cut")
    assert pieces(rows.pack("ids", 3, split=False, too_long="skip")) == [[0, 1]]
