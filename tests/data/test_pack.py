import json
import pickle
import random
from itertools import count

import numpy as np
import pytest

import feedline as fl

DATASETS = ["table", "rows", "mapped", "saved", "joined", "read"]
STREAMS = ["generator", "files", "walked"]


@pytest.fixture
def documents(tmp_path):
    """Makes a source of each kind, whose tokens count up from 0, with a label for each."""
    names = count()

    def make(kind, lengths):
        ids = [part.tolist() for part in np.split(np.arange(sum(lengths)), np.cumsum(lengths))][:-1]
        rows = [{"ids": row, "labels": [-token for token in row]} for row in ids]
        path = tmp_path / f"{next(names)}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        offsets, values = np.cumsum([0, *lengths]), np.arange(sum(lengths))
        table = fl.as_dataset({"ids": fl.Ragged(values, offsets), "labels": fl.Ragged(-values, offsets)})
        makers = {
            "table": lambda: table,
            "rows": lambda: fl.as_dataset(rows),
            "mapped": lambda: fl.as_dataset(range(len(rows))).map(lambda index: rows[index]),
            "saved": lambda: table.cache(path.with_suffix("")),
            "joined": lambda: fl.concat([table[:2], table[2:].cast({"ids": "int16"})]),
            "read": lambda: fl.read(path) if sum(lengths) else table,
            "generator": lambda: fl.Stream.from_generator(lambda _: rows),
            "files": lambda: fl.stream(path) if sum(lengths) else makers["generator"](),
            "walked": lambda: fl.concat([fl.Stream.from_generator(lambda _: ()), table]),
        }
        return makers[kind]()

    return make


def lists(source, name="ids"):
    return [row[name].tolist() for row in source]


def check_numbering(row, lengths):
    """Labels are in step, positions restart and segments go up exactly where a document begins."""
    ids = row["ids"].tolist()
    firsts = set(np.cumsum([0, *lengths]).tolist())
    begins = [place == 0 or token in firsts for place, token in enumerate(ids)]
    assert row["labels"].tolist() == [-token for token in ids]
    assert row["segment_ids"].tolist() == np.cumsum(begins).tolist()
    assert row["position_ids"].tolist() == [begins[place::-1].index(True) for place in range(len(ids))]


@pytest.mark.parametrize("kind", ["table", "generator"])
def test_positions_restart_and_segments_differ_for_documents_of_3_and_4_in_8(kind, documents):
    packed = documents(kind, [3, 4]).keep("ids").pack("ids", 8, split=False)
    (batch,) = fl.DataLoader(packed, 1, pad=fl.Pad(0, length=8))
    assert {name: (column.dtype, column.tolist()) for name, column in batch.items()} == {
        "ids": (np.int64, [[0, 1, 2, 3, 4, 5, 6, 0]]),
        "position_ids": (np.int64, [[0, 1, 2, 0, 1, 2, 3, 0]]),
        "segment_ids": (np.int64, [[1, 1, 1, 2, 2, 2, 2, 0]]),
    }


@pytest.mark.parametrize("kind", DATASETS + STREAMS)
def test_whole_documents_come_once_and_unbroken(kind, documents):
    rng = random.Random(kind)
    for size in [0, 1, 2, 9, 40, 40, 2500]:
        length = rng.randint(1, 12)
        lengths = [rng.randint(0, length) for _ in range(size)]
        source = documents(kind, lengths)
        found = []
        for row in pickle.loads(pickle.dumps(source.pack(["ids", "labels"], length, split=False))):
            assert 0 < len(row["ids"]) <= length
            check_numbering(row, lengths)
            found += [part.tolist() for part in np.split(row["ids"], np.flatnonzero(row["position_ids"] == 0)[1:])]
        assert sorted(found) == list(filter(None, lists(documents("table", lengths))))


@pytest.mark.parametrize("kind", DATASETS + STREAMS)
def test_cut_documents_lose_no_token(kind, documents):
    rng = random.Random(kind)
    for size in [0, 1, 1, 1, 2, 2, 3, 3, 9, 9, 40, 1024, 2100]:
        length = rng.randint(1, 9) if size < 1000 else rng.choice([37, 9000])
        overlap = rng.choice([0, min(1, length - 1), rng.randrange(min(9, length))])
        lengths = [rng.choice([0, 1, 2, 5, 20]) for _ in range(size)]
        tokens = list(range(sum(lengths)))
        starts = [start for start in tokens[:: length - overlap] if not start or start + overlap < len(tokens)]
        packed = documents(kind, lengths).pack(["ids", "labels"], length, split=True, overlap=overlap)
        rows = list(packed)
        assert lists(rows) == [tokens[start : start + length] for start in starts]
        for row in rows[-20:]:
            check_numbering(row, lengths)
        batches = fl.DataLoader(packed, 5, shuffle=kind != "walked")  # there it would shuffle the documents too
        assert sorted(row for batch in batches for row in batch["ids"].tolist()) == lists(rows)


def test_the_packing_of_given_lengths_never_changes(documents):
    lengths = [2, 5, 1, 3, 3, 0, 6, 2, 4, 1, 1]
    for kind in ("table", "generator"):
        assert lists(documents(kind, lengths).pack(["ids", "labels"], 7, split=False)) == [
            [0, 1, 2, 3, 4, 5, 6],
            [7, 14, 15, 16, 17, 18, 19],
            [8, 9, 10, 22, 23, 24, 25],
            [11, 12, 13, 20, 21, 26, 27],
        ]
    packed = documents("files", [n * n % 11 for n in range(3000)]).pack(["ids", "labels"], 23, split=False)
    assert [ids[-1] for ids in lists(packed)[::100]] == [8169, 7333, 3914, 6198, 10493, 11214]


def test_types_and_inner_shapes_are_kept():
    frames = [np.full((n, 2), n, np.float16) for n in (2, 1)]
    source = fl.as_dataset({"ids": [np.uint16([1, 2]), np.uint16([3])], "frames": frames})
    row = source.pack(["ids", "frames"], 2, split=True, overlap=1)[1]
    assert (row["ids"].dtype, row["frames"].dtype) == (np.uint16, np.float16)
    assert row["frames"].tolist() == [[2, 2], [1, 1]]


def test_a_dataset_is_an_index_over_its_source():
    values = np.arange(5)
    packed = fl.as_dataset({"ids": fl.Ragged(values, [0, 2, 5])}).pack("ids", 5, split=False)
    assert repr(packed) == "Dataset(1 row; ids: int64[*], position_ids: int64[*], segment_ids: int64[*])"
    values[0] = 9
    assert lists(packed) == [[9, 1, 2, 3, 4]]


def test_a_long_document_is_computed_once_for_a_batch_of_its_pieces():
    calls = []
    packed = fl.as_dataset([0]).map(lambda _: calls.append(1) or {"ids": range(100)}).pack("ids", 10, split=True)
    calls.clear()
    assert packed.take(range(10))["ids"].values.tolist() == list(range(100))
    assert len(calls) == 1


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ({"ids": [1] * 9, "mask": [1] * 9}, "ids", "9 tokens, more than pack's length of 8.*split=True"),
        ({"ids": [1, 2], "mask": [1]}, "mask", 'it has 1 values, but "ids" has 2'),
        ({"ids": None, "mask": [1]}, "ids", "fill_missing"),
    ],
)
def test_a_bad_document_is_named_and_a_stream_can_skip_it(opener, line, column, message, tmp_path):
    path, good = tmp_path / "a.jsonl", {"ids": [5], "mask": [1]}
    path.write_text("".join(json.dumps(row) + "\n" for row in [good, good, line, good]))
    with pytest.raises(fl.DataError, match=message) as caught:
        list(opener(path).pack(["ids", "mask"], 8, split=False))
    assert (caught.value.path, caught.value.record, caught.value.column) == (str(path), 3, column)
    loader = fl.DataLoader(fl.stream(path).pack(["ids", "mask"], 8, split=False), 1, on_error="skip")
    with pytest.warns(UserWarning, match="line 3"):
        assert [batch["ids"].tolist() for batch in loader] == [[[5, 5, 5]]]


@pytest.mark.parametrize("kind", ["table", "mapped", "generator"])
def test_no_column_is_lost_or_packed_wrongly(kind, documents):
    source = documents(kind, [1, 2])
    with pytest.raises((ValueError, fl.DataError), match=r"\['labels'\], and would lose them.*keep\(\"ids\"\)"):
        list(source.pack("ids", 4, split=True))
    with pytest.raises((ValueError, fl.DataError), match='no column "tokens"'):
        list(source.pack(["ids", "labels", "tokens"], 4, split=True))
    with pytest.raises(fl.DataError, match="only sequences of numbers"):
        list(source.with_index("row").pack(["ids", "labels", "row"], 4, split=True))


@pytest.mark.parametrize("split", [False, True])
def test_a_function_that_changes_its_lengths_is_caught(split):
    sizes = count(1)
    packed = fl.as_dataset([0, 0]).map(lambda _: {"ids": [7] * next(sizes)}).pack("ids", 4, split=split)
    with pytest.raises(fl.DataError, match="has changed since pack measured it"):
        packed[0]


@pytest.mark.parametrize("split", [False, True])
def test_a_stream_s_state_holds_no_rows(split):
    source = fl.Stream.from_generator(lambda _: ({"ids": [777_777] * 300} for _ in range(3000)))
    loader = fl.DataLoader(source.pack("ids", 4000, split=split), 16, shuffle=True, shuffle_buffer=20)
    states = [json.dumps(loader.state_dict()) for _ in loader]
    assert max(map(len, states)) < 500
    assert not any("777777" in state for state in states)


def test_random_transforms_come_before_pack_only_on_a_stream(documents):
    def crop(row, rng):
        return {"ids": row["ids"][: rng.integers(1, 9)]}

    with pytest.raises(ValueError, match="random transform"):
        documents("table", [8]).random_map(crop).pack("ids", 8, split=True)
    loader = fl.DataLoader(documents("generator", [8] * 20).random_map(crop).pack("ids", 999, split=True), 1)
    assert len({tuple(batch["ids"][0]) for _ in range(3) for batch in loader}) == 3


def test_the_full_sequences_before_an_error_come_first():
    def broken(_):
        yield {"ids": [1, 2, 3]}
        raise KeyError("gone")

    rows = iter(fl.Stream.from_generator(broken).pack("ids", 2, split=True))
    assert next(rows)["ids"].tolist() == [1, 2]
    with pytest.raises(KeyError, match="gone"):
        next(rows)


@pytest.mark.parametrize("kind", ["table", "generator"])
def test_a_state_from_another_packing_is_refused(kind, documents):
    source = documents(kind, [2, 2])
    state = fl.DataLoader(source.pack(["ids", "labels"], 8, split=True), 1).state_dict()
    with pytest.raises(fl.StateError, match="data differs"):
        fl.DataLoader(source.pack(["ids", "labels"], 9, split=True), 1).load_state_dict(state)


@pytest.mark.parametrize(
    ("columns", "length", "options", "message"),
    [
        ("ids", 0, {"split": True}, "length must be at least 1"),
        ("ids", 4, {"split": "yes"}, "True or False"),
        ("ids", 4, {"split": False, "overlap": 1}, "needs split=True"),
        ("ids", 4, {"split": True, "overlap": 4}, "less than length"),
        ([], 4, {"split": True}, "at least one column"),
        (["ids", "position_ids"], 4, {"split": True}, "makes the column"),
    ],
)
def test_wrong_arguments_are_refused(columns, length, options, message, documents):
    with pytest.raises((TypeError, ValueError), match=message):
        documents("generator", [1]).pack(columns, length, **options)


def test_the_sequences_before_a_streams_bad_record_do_not_depend_on_the_batch_size(tmp_path):
    lines = ["{" if n == 1100 else f'{{"ids": [{n}, {n}]}}' for n in range(1200)]
    (tmp_path / "documents.jsonl").write_text("\n".join(lines))
    rows = fl.stream(tmp_path / "documents.jsonl").pack("ids", 2, split=True)
    for size in 1, 8:
        batches = iter(fl.DataLoader(rows, size, pad=0))
        assert [next(batches)["ids"][-1, 0] for _ in range(1024 // size)][-1] == 1023
        with pytest.raises(fl.DataError, match="line 1101"):
            next(batches)
