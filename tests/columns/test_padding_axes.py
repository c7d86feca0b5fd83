import pickle
import random
import warnings

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedline as fl
from feedline.image import Normalize, Pipeline, Resize


def made_by_a_map(arrays):
    return fl.as_dataset(range(len(arrays))).map(lambda row: {"x": arrays[row], "row": row})


def only_batch(rows, pad, **options):
    (batch,) = fl.DataLoader(rows, len(rows), pad=pad, **options)
    return batch


def in_arrow(arrays):
    kind = pa.from_numpy_dtype(arrays[0].dtype)
    for _ in arrays[0].shape:
        kind = pa.list_(kind)
    return fl.as_dataset(pa.table({"x": pa.array([each.tolist() for each in arrays], kind), "row": range(len(arrays))}))


FORMS = [
    made_by_a_map,
    in_arrow,
    lambda arrays: made_by_a_map([torch.from_numpy(each) for each in arrays]),
    lambda arrays: made_by_a_map([each.tolist() for each in arrays]).map(dict),
    lambda arrays: made_by_a_map([np.asfortranarray(each) for each in arrays]).keep("row", "x"),
    lambda arrays: made_by_a_map(arrays).rename({"x": "y"}).cast({"y": arrays[0].dtype}).rename({"y": "x"}),
    lambda arrays: fl.as_dataset([{"x": each, "row": row} for row, each in enumerate(arrays)]),
    lambda arrays: fl.Stream.from_generator(lambda _: ({"x": x, "row": row} for row, x in enumerate(arrays))),
]


@pytest.mark.parametrize("seed", range(160))
def test_any_axes_equal_numpys_pad(seed):
    rng = random.Random(seed)
    ndim = rng.randint(1, 4)
    axes = sorted(rng.sample(range(ndim), rng.randint(1, ndim)))
    usual, varying = rng.choices([2, 5], k=ndim), rng.choice([axes, axes, axes[:1], []])
    shapes = [[rng.randint(1, 7) if axis in varying else usual[axis] for axis in range(ndim)] for _ in range(11)]
    dtype = np.dtype("int64" if seed % 8 == 3 else rng.choice(["uint8", "int64", "float32"]))
    arrays = [np.random.default_rng(row).integers(99, size=shape).astype(dtype) for row, shape in enumerate(shapes)]
    multiple, limit = rng.choice([1, 2]), rng.choice([{}, {"length": 6}, {"max_length": 6}])
    side, keep, to = (
        rng.choice(["left", "right"]),
        rng.choice(["first", "last"]),
        rng.choice([None, "int64", "float64"]),
    )
    written = tuple(axis - ndim * rng.randrange(2) for axis in rng.sample(axes, len(axes)))
    added = {"padding_mask": "gap", "attention_mask": "real", "lengths": "sizes"}
    how = fl.Pad(100, axis=written, side=side, keep=keep, multiple_of=multiple, dtype=to, **limit, **added)
    cut = slice(None) if not limit else slice(6) if keep == "first" else slice(-6, None)

    def widened(array, shape, value):
        gaps = [(0, gap) if side == "right" else (gap, 0) for gap in np.subtract(shape, array.shape)]
        return np.pad(array, gaps, constant_values=value)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*looks like images")
        batches = list(fl.DataLoader(FORMS[seed % 8](arrays), rng.choice([1, 3, 11]), True, pad={"x": how}))
    assert sum(len(batch["row"]) for batch in batches) == 11
    for batch in batches:
        kept = [arrays[row][*(cut if axis in axes else slice(None) for axis in range(ndim))] for row in batch["row"]]
        sizes, shape = np.array([each.shape for each in kept])[:, axes], np.array(usual)
        shape[axes] = limit.get("length", -(-sizes.max(axis=0) // multiple) * multiple)
        expected = np.stack([widened(each, shape, 100) for each in kept]).astype(to or dtype)
        real = np.stack([widened(np.ones(size, np.int64), shape[axes], 0) for size in sizes])
        np.testing.assert_array_equal(batch["x"], expected, strict=True)
        np.testing.assert_array_equal(batch["real"], real, strict=True)
        np.testing.assert_array_equal(batch["gap"], real == 0, strict=True)
        np.testing.assert_array_equal(batch["sizes"], sizes if len(axes) > 1 else sizes[:, 0], strict=True)


@pytest.mark.parametrize("form", [made_by_a_map, in_arrow, FORMS[3]])
def test_a_row_with_no_values_is_all_padding(form):
    arrays = [np.ones((2, 0), int), np.ones((2, 2), int), np.ones((0, 0), int)]
    batch = only_batch(form(arrays), {"x": fl.Pad(7, axis=-1, lengths="n")})
    assert (batch["x"].tolist(), batch["n"].tolist()) == ([[[7, 7]] * 2, [[1, 1]] * 2, [[7, 7]] * 2], [0, 2, 0])


def test_a_pipelines_images_of_many_sizes():
    photos = made_by_a_map([np.full((9, 20, 3), 5, np.uint8), np.full((17, 6, 3), 6, np.uint8)])
    how = fl.Pad(axis=(-2, -1), multiple_of=8, padding_mask="gap")
    batch = only_batch(photos.map(Pipeline("x", Normalize(0, 1), layout="CHW")), {"x": how})
    assert (batch["x"].shape, batch["gap"].shape) == ((2, 3, 24, 24), (2, 24, 24))
    assert batch["x"].sum(axis=(1, 2, 3)).tolist() == [5 * 3 * 9 * 20, 6 * 3 * 17 * 6]
    assert np.array_equal(batch["gap"], batch["x"][:, 0] == 0)
    with pytest.raises(fl.DataError, match=r"Pad\(axis=\.\.\.\)"):
        only_batch(photos.map(Pipeline("x")), None)
    with pytest.raises(fl.DataError, match=r"row 1.*only axis 0\..*Pad\(axis=\(1, 2\)\)"):
        only_batch(photos.map(Pipeline("x", layout="CHW")), {"x": 0})


@pytest.mark.parametrize(
    ("layout", "axis", "shape", "advice"), [("CHW", 0, (32, 20, 30), (1, 2)), ("HWC", (-2, -1), (20, 32, 32), (0, 1))]
)
def test_padding_channels_warns_and_keeps_its_result(layout, axis, shape, advice):
    photos = fl.as_dataset({"x": np.zeros((2, 8, 8, 3), np.uint8)}).map(Pipeline("x", Resize((20, 30)), layout=layout))
    with pytest.warns(UserWarning, match=rf'"x" looks like images.*axis=\({advice[0]}, {advice[1]}\)'):
        assert only_batch(photos, {"x": fl.Pad(axis=axis, multiple_of=32)})["x"].shape[1:] == shape
    with warnings.catch_warnings(action="error"):
        assert sorted(only_batch(photos, {"x": fl.Pad(axis=advice, multiple_of=32)})["x"].shape) == [2, 3, 32, 32]


@pytest.mark.parametrize(
    ("rows", "how", "words"),
    [
        (made_by_a_map([np.ones((2, 3)), np.ones((2, 4)), np.ones((5, 4))]), {}, r'row 2, column "x": .*axis=\(0, 1\)'),
        (made_by_a_map([np.ones((2, 3)), np.ones(4), np.ones((2, 4))]), {}, "row 1.*same number of axes"),
        (fl.as_dataset(pa.table({"x": [[[1], [2]], [[1], [2, 3]]]})), {}, "row 1.*lists of 1 and of 2"),
        (fl.as_dataset({"x": [[[1], [2]], None]}), {}, "row 1.*fill_missing"),
        (made_by_a_map([np.ones((2, 3)), np.full((2, 4), 300)]), {"dtype": "uint8"}, "row 1.*300"),
        (made_by_a_map([np.ones((2, 3))]), {"axis": 2}, "rows that have 2 axes"),
        (made_by_a_map([np.ones((2, 3))]), {"axis": (1, -1)}, "each once"),
        (made_by_a_map([np.ones((2, 3))]), {"axis": (0, 1), "length": 2**31}, "limit is 8"),
        (made_by_a_map(["a", "b"]), {}, "only sequences of numbers"),
        (made_by_a_map([1, 2]), {}, "only sequences of numbers"),
    ],
)
def test_rows_that_do_not_fit(rows, how, words):
    with pytest.raises(fl.DataError, match=words):
        only_batch(rows, {"x": fl.Pad(**{"axis": -1} | how)})


def test_a_row_of_another_shape_can_be_skipped():
    rows = made_by_a_map([np.ones((2, 3)), np.ones((5, 4)), np.ones((2, 4))])
    loader = fl.DataLoader(rows, 3, pad={"x": fl.Pad(axis=1)}, on_error="skip")
    assert len(loader.origins(0)) == 2
    with pytest.warns(UserWarning, match="skipped"):
        assert [batch["row"].tolist() for batch in loader] == [[0, 2]]


PAIRS = {"chosen": [[1], [2, 3], [4], [5]], "rejected": [[6, 7, 8], [9], [1], [2, 2]]}


def test_a_key_of_several_columns_gives_them_one_width():
    first, second = pickle.loads(pickle.dumps(fl.DataLoader(PAIRS, 2, pad={("chosen", "rejected"): 0})))
    assert (first["chosen"].tolist(), first["rejected"].tolist()) == ([[1, 0, 0], [2, 3, 0]], [[6, 7, 8], [9, 0, 0]])
    assert (second["chosen"].tolist(), second["rejected"].tolist()) == ([[4, 0], [5, 0]], [[1, 0], [2, 2]])
    alone = fl.DataLoader(fl.as_dataset(PAIRS).map(dict), 1, pad={("chosen", "rejected"): 0})
    assert [{column.shape[1] for column in batch.values()} for batch in alone] == [{3}, {2}, {1}, {2}]


def test_columns_of_one_width_can_have_a_pad_each():
    pads = fl.Pad(attention_mask="mask", max_length=2), fl.Pad(-100, max_length=2, keep="last")
    batch = next(iter(fl.DataLoader(PAIRS, 1, pad={("chosen", "rejected"): pads})))
    assert [batch[name].tolist() for name in ("chosen", "mask", "rejected")] == [[[1, 0]], [[1, 0]], [[7, 8]]]


@pytest.mark.parametrize(
    ("pad", "words"),
    [
        ({("chosen", "rejected"): fl.Pad(attention_mask="mask")}, "a Pad each"),
        ({("chosen", "rejected"): (0, 0, 0)}, "a Pad each"),
        ({("chosen", "rejected"): 0, "chosen": 1}, "twice"),
        ({("chosen", "rejected"): (0, fl.Pad(length=4))}, "same length"),
        ({("chosen", "other"): 0}, 'no column "other"'),
        (fl.Pad(axis=-1), "needs its column"),
    ],
)
def test_a_pad_that_cannot_work_is_refused_when_the_loader_is_built(pad, words):
    with pytest.raises(ValueError, match=words):
        fl.DataLoader(PAIRS, 2, pad=pad)


@pytest.mark.parametrize("options", [{"axis": ()}, {"axis": (1, 1)}, {"axis": 1.0}, {"axis": None}, {"keep": "end"}])
def test_a_wrong_axis_or_keep(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        fl.Pad(**options)
