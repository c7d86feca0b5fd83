"""Each error of the loader, its plans and its padding that gives a way out, and the batches after taking it."""

import numpy as np
import pytest

import feedline as fl
from feedline.lm import Causal
from tests.advice.advised import advised
from tests.batches import real_rows, run_ranks

ROWS = fl.as_dataset({"ids": [[1], [2, 3, 4], [5], [6, 7, 8]], "row": range(4)})
STREAM = fl.Stream.from_generator(lambda seed: ROWS)
BY_LENGTH = [[0, 2], [1, 3]]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # so a warning's advice must also end the warning


def served(source, *arguments, name="row", **options):
    return [batch[name].tolist() for batch in fl.DataLoader(source, *arguments, **options)]


def grouped(source, *arguments, **options):
    return sorted(map(sorted, served(source, *arguments, **options)))


# Sizes, and the last rows


def test_no_size():
    with advised(ValueError, "give batch_size, or max_tokens with bucket_by"):
        fl.DataLoader(ROWS)
    with advised(ValueError, "max_tokens needs bucket_by"):
        fl.DataLoader(ROWS, max_tokens=6)
    assert served(ROWS, 2) == [[0, 1], [2, 3]]
    assert grouped(ROWS, max_tokens=6, bucket_by="ids") == BY_LENGTH


def test_dropping_and_filling():
    with advised(ValueError, "give one of the two"):
        fl.DataLoader(ROWS, 3, drop_last=True, fill_last="real")
    assert served(ROWS, 3, drop_last=True) == [[0, 1, 2]]
    assert served(ROWS, 3, fill_last="real") == [[0, 1, 2], [3, 3, 3]]


@pytest.mark.parametrize("source", [ROWS, STREAM], ids=["Dataset", "Stream"])
@pytest.mark.parametrize("size", [{"batch_size": 1}, {"max_tokens": 3, "batch_size": 1, "bucket_by": "ids"}])
def test_rows_too_few_for_equal_steps(source, size):
    def rows(**tail):
        return real_rows(run_ranks(lambda shard: fl.DataLoader(source, shard=shard, **size, **tail), 3)[0])

    with advised(ValueError, 'fill_last="name"', "drop_last=True"):
        rows()
    assert sorted(rows(fill_last="real")) == [0, 1, 2, 3]
    assert rows(drop_last=True) == rows(fill_last="real")[:3]


def test_fill_last_without_a_name():
    with advised(TypeError, '"is_real"'):
        fl.DataLoader(ROWS, 3, fill_last=True)
    assert served(ROWS, 3, fill_last="is_real", name="is_real")[1] == [True, False, False]


@pytest.mark.parametrize(
    ("source", "taken", "options", "advice"),
    [
        (ROWS, "row", {}, "Choose another name"),
        (STREAM, "row", {}, "Choose another name"),
        (ROWS, "mask", {"pad": {"ids": fl.Pad(0, padding_mask="mask")}}, "Give each its own name"),
        (ROWS, "count", {"collate_fn": lambda rows: {"count": len(rows)}}, "Give fill_last another"),
    ],
)
def test_fill_last_with_a_name_that_is_taken(source, taken, options, advice):
    with advised((ValueError, fl.DataError), advice):
        list(fl.DataLoader(source, 3, fill_last=taken, **options))
    assert served(source, 3, fill_last="real", name="real", **options)[1] == [True, False, False]


# Streams


def test_the_length_of_a_stream():
    with advised(TypeError, "unless it is given steps"):
        len(fl.DataLoader(STREAM, 2))
    assert len(fl.DataLoader(STREAM, 2, steps=3)) == len(served(STREAM, 2, steps=3)) == 3


def test_what_needs_the_indices_of_a_stream(tmp_path):
    path = tmp_path / "rows.jsonl"
    fl.write(ROWS, path)
    with advised(TypeError, "with_index", "fl.read"):
        fl.DataLoader(fl.stream(path), 2).indices(1)
    assert served(fl.stream(path).with_index("index"), 2, name="index")[1] == [2, 3]
    assert fl.DataLoader(fl.read(path), 2).indices(1).tolist() == [2, 3]
    with advised(ValueError, "fl.read"):
        fl.DataLoader(fl.stream(path), 4, weights=[0, 0, 1, 0])
    assert served(fl.read(path), 4, weights=[0, 0, 1, 0]) == [[2] * 4]


def test_given_lengths_for_a_stream():
    with advised(ValueError, "must name columns"):
        fl.DataLoader(STREAM, 2, bucket_by=[1, 3, 1, 3])
    assert grouped(STREAM, 2, bucket_by="ids") == BY_LENGTH


def test_a_buffer_without_shuffling():
    with pytest.warns(UserWarning, match="Give shuffle=True as well, or leave it out"):
        fl.DataLoader(STREAM, 4, shuffle_buffer=2)
    (shuffled,) = served(STREAM, 4, shuffle_buffer=2, shuffle=True)
    assert [shuffled] != served(STREAM, 4) == [sorted(shuffled)]


# A mix with a length

MIX = fl.mix([ROWS], [1], length=2)


def test_an_index_into_a_mix():
    loader = fl.DataLoader(MIX, 2)
    for ask in lambda: MIX.origin(0), lambda: loader.indices(0, epoch=1):
        with advised(ValueError, "loader.origins(step, epoch)"):
            ask()
    origins = loader.origins(0, 1)
    loader.set_epoch(1)
    assert origins == [[(0, None, row)] for row in next(iter(loader))["row"]]


def test_a_slice_of_a_mix():
    with pytest.warns(UserWarning, match="use split; for a shorter epoch, a smaller length"):
        fl.DataLoader(MIX[:1], 1)
    first, second = ({*served(part, 4, steps=1)[0]} for part in MIX.split([1, 1]))
    assert sorted([*first, *second]) == sorted(MIX.column("row"))
    assert len(fl.DataLoader(fl.mix([ROWS], [1], length=1), 1)) == 1


# Weights and buckets


@pytest.mark.parametrize("rare_and_common", [(1, 0), (-1, 1), ("cat", "dog")])
def test_weights_that_name_a_column(rare_and_common):
    rare, common = rare_and_common
    ds = fl.as_dataset({"y": [rare] * 100 + [common] * 900})
    with advised(ValueError, "1 / np.bincount(labels)[labels], where labels = ds.encode_labels(name).column(name)"):
        fl.DataLoader(ds, 1000, weights="y")
    labels = ds.encode_labels("y").column("y")
    (batch,) = fl.DataLoader(ds, 1000, weights=1 / np.bincount(labels)[labels])
    assert 450 < list(batch["y"]).count(rare) < 550


def test_weights_under_a_budget():
    options = {"weights": [0, 1, 0, 0], "bucket_by": "ids"}
    with advised(ValueError, "Use batch_size"):
        fl.DataLoader(ROWS, max_tokens=6, **options)
    assert served(ROWS, 2, **options) == [[1, 1]] * 2


def test_buckets_after_a_random_transform():
    noisy = ROWS.random_map(lambda row, rng: {**row, "ids": rng.permutation(row["ids"])})
    with advised(ValueError, "an array of lengths", "ds.column(name).lengths"):
        fl.DataLoader(noisy, 2, bucket_by="ids")
    assert grouped(noisy, 2, bucket_by=ROWS.column("ids").lengths) == BY_LENGTH


def test_buckets_of_a_mix_with_a_length():
    """No array of lengths would do, since each epoch has other rows."""
    with advised(ValueError, "mix Streams"):
        fl.DataLoader(fl.mix([ROWS], [1], length=4), 2, bucket_by="ids")
    loader = fl.DataLoader(fl.mix([STREAM], [1], length=4), 2, bucket_by="ids")
    assert [sorted(sorted(batch["row"]) for batch in loader) for _ in range(3)] == [BY_LENGTH] * 3


def test_buckets_by_a_column_of_flags():
    rows = fl.as_dataset({"size": [False, True, False, True], "row": range(4)})
    with advised(fl.DataError, "their lengths as numbers"):
        fl.DataLoader(rows, 2, bucket_by="size")
    assert grouped(rows.cast({"size": "int64"}), 2, bucket_by="size") == BY_LENGTH


@pytest.mark.parametrize("source", [ROWS, STREAM], ids=["Dataset", "Stream"])
def test_a_row_over_the_budget(source):
    with advised(fl.DataError, "this row takes 3", "Raise max_tokens", "Pad(max_length=...)", "filter"):
        served(source, max_tokens=2, bucket_by="ids")
    assert grouped(source, max_tokens=3, bucket_by="ids") == [[0, 2], [1], [3]]
    assert grouped(source, max_tokens=2, bucket_by="ids", pad={"ids": fl.Pad(max_length=2)}) == [[0, 2], [1], [3]]
    assert grouped(source.filter(lambda row: len(row["ids"]) <= 2), max_tokens=2, bucket_by="ids") == [[0, 2]]


def test_a_given_length_over_the_budget():
    lengths = ROWS.column("ids").lengths
    with advised(fl.DataError, "Raise max_tokens", "give bucket_by the lengths that remain"):
        served(ROWS, max_tokens=2, bucket_by=lengths)
    cut = {"bucket_by": np.minimum(lengths, 2), "pad": {"ids": fl.Pad(max_length=2)}}
    assert grouped(ROWS, max_tokens=3, bucket_by=lengths) == grouped(ROWS, max_tokens=2, **cut) == [[0, 2], [1], [3]]


# Padding

PADDED = [[[1, 0, 0], [2, 3, 4]], [[5, 0, 0], [6, 7, 8]]]


def test_pad_given_a_name():
    with advised(TypeError, "pad=0", "pad={'ids': fl.Pad(0)}"):
        fl.DataLoader(ROWS, 2, pad="ids")
    assert served(ROWS, 2, pad=0, name="ids") == served(ROWS, 2, pad={"ids": fl.Pad(0)}, name="ids") == PADDED


def test_pad_beside_collate_fn():
    with advised(ValueError, "fl.pad can pad inside collate_fn"):
        fl.DataLoader(ROWS, 2, pad=0, collate_fn=list)
    assert served(ROWS, 2, collate_fn=lambda rows: fl.pad([row["ids"] for row in rows]), name=0) == PADDED


def test_a_mask_without_its_column():
    pad = fl.Pad(0, attention_mask="mask")
    with advised(ValueError, "pad={'ids': fl.Pad(...)}"):
        fl.DataLoader(ROWS, 2, pad=pad)
    assert served(ROWS, 2, pad={"ids": pad}, name="mask")[0] == [[1, 0, 0], [1, 1, 1]]


def test_one_pad_for_rows_that_happen_to_have_one_length():
    rows, pad = ROWS[:2].map(lambda row: {"own": [7]}), fl.Pad(0, length=2)
    with advised(fl.DataError, "Name the columns to pad"):
        list(fl.DataLoader(rows, 2, pad=pad))
    assert served(rows, 2, pad={"own": pad}, name="own") == [[[7, 0], [7, 0]]]


def test_one_pad_for_a_table_whose_rows_have_one_length():
    rows, pad = fl.as_dataset({"ids": [[7], [8]]}), fl.Pad(0, length=2)
    with pytest.warns(UserWarning, match="Name the columns to pad"):
        fl.DataLoader(rows, 2, pad=pad)
    assert served(rows, 2, pad={"ids": pad}, name="ids") == [[[7, 0], [8, 0]]]


def test_length_beside_max_length():
    with advised(ValueError, "length (every batch that long) or max_length (no batch longer)"):
        fl.Pad(length=2, max_length=2)
    assert served(ROWS[:2], 1, pad={"ids": fl.Pad(length=2)}, name="ids") == [[[1, 0]], [[2, 3]]]
    assert served(ROWS[:2], 1, pad={"ids": fl.Pad(max_length=2)}, name="ids") == [[[1]], [[2, 3]]]


def test_padding_text():
    rows = fl.as_dataset({"text": ["a", "bc"]})
    with advised(fl.DataError, "sequences in a map", "leave the column out of pad"):
        list(fl.DataLoader(rows, 2, pad={"text": 0}))
    encoded = rows.map(lambda row: {"text": list(row["text"].encode())})
    assert served(encoded, 2, pad={"text": 0}, name="text") == [[[97, 0], [98, 99]]]
    assert list(fl.DataLoader(rows, 2, pad={})) == [{"text": ["a", "bc"]}]


def test_a_pad_value_that_does_not_fit():
    rows = ROWS.cast({"ids": "uint8"})
    with advised(fl.DataError, "Choose another", "cast the column"):
        served(rows, 2, pad=-1)
    assert served(rows, 2, pad=0, name="ids") == PADDED
    assert served(rows.cast({"ids": "int16"}), 2, pad=-1, name="ids")[0][0] == [1, -1, -1]


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize <= 8, reason="here no float is wider than 64 bits")
def test_padding_a_type_that_is_too_wide():
    rows = ROWS.cast({"ids": np.longdouble})
    with advised(fl.DataError, "Cast the column to a type of at most 64 bits"):
        served(rows, 2, pad=0)
    assert served(rows.cast({"ids": "float64"}), 2, pad=0, name="ids") == PADDED


def test_a_padded_batch_that_is_too_large(monkeypatch):
    monkeypatch.setattr("feedline.columns.padding.MAX_BATCH_BYTES", 8 * 8)
    with advised(fl.DataError, "Pad(max_length=...)", "max_tokens", "a smaller batch"):
        served(ROWS, 4, pad=0)
    assert served(ROWS, 4, pad={"ids": fl.Pad(max_length=2)}, name="ids") == [[[1, 0], [2, 3], [5, 0], [6, 7]]]
    assert grouped(ROWS, max_tokens=8, bucket_by="ids", pad=0) == BY_LENGTH
    assert served(ROWS, 2, pad=0, name="ids") == PADDED


def test_a_padded_length_that_is_too_large(monkeypatch):
    monkeypatch.setattr("feedline.columns.padding.MAX_BATCH_BYTES", 12 * 8)
    with advised(fl.DataError, "Give Pad a smaller length, or use a smaller batch"):
        served(ROWS, 2, pad={"ids": fl.Pad(length=7)})
    assert served(ROWS, 2, pad={"ids": fl.Pad(length=3)}, name="ids") == PADDED
    assert served(ROWS, 1, pad={"ids": fl.Pad(length=7)}, name="ids")[0] == [[1, 0, 0, 0, 0, 0, 0]]


# States


def state_after_a_step(source=ROWS, **options):
    with fl.DataLoader(source, 2, **options) as loader:
        next(iter(loader))
        return loader.state_dict()


def rest(loader):
    return [batch["row"].tolist() for batch in loader]


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda state: {"loader": state}, "Give what state_dict() returned"),
        (lambda state: {**state, "row": 1}, "Load an earlier checkpoint"),
        (lambda state: {key: state[key] for key in state if key != "row"}, "Load an earlier checkpoint"),
    ],
)
def test_a_state_that_is_none_or_damaged(spoil, advice):
    loader = fl.DataLoader(ROWS, 2)
    with advised(fl.StateError, advice):
        loader.load_state_dict(spoil(state_after_a_step()))
    loader.load_state_dict(state_after_a_step())
    assert rest(loader) == [[2, 3]]


def test_a_state_of_another_loader():
    state, other, same = state_after_a_step(seed=1), fl.DataLoader(ROWS, 2), fl.DataLoader(ROWS, 2, seed=1)
    with advised(fl.StateError, "seed was 1", "Build the loader as it was", "leave the state out"):
        other.load_state_dict(state)
    same.load_state_dict(state)
    assert (rest(same), rest(other)) == ([[2, 3]], [[0, 1], [2, 3]])


def test_a_generator_that_gives_its_rows_only_once():
    def resumed(make):
        stream = fl.Stream.from_generator(make)
        loader = fl.DataLoader(stream, 2)
        loader.load_state_dict(state_after_a_step(stream))
        return rest(loader)

    once = iter(ROWS)
    with advised(fl.StateError, "yield the same rows each time"):
        resumed(lambda seed: once)
    assert resumed(lambda seed: iter(ROWS)) == [[2, 3]]


def test_a_built_in_batch_function_as_collate_fn():
    rows = ROWS.keep("ids").rename({"ids": "input_ids"})[:2]
    with advised(TypeError, "batch_fn=Causal(...)"):
        fl.DataLoader(rows, 2, collate_fn=Causal())
    assert served(rows, 2, name="labels", batch_fn=Causal()) == [[[-100, -100, -100], [-100, 3, 4]]]
