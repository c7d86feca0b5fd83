"""Masks and boxes follow their images through every step, and bad ones are refused by row."""

import io
import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import feedline as fl
from feedline.image import (
    Apply,
    CenterCrop,
    ColorJitter,
    CropOrPad,
    Decode,
    Normalize,
    Pipeline,
    RandAugment,
    RandomAffine,
    RandomApply,
    RandomChoice,
    RandomCrop,
    RandomErasing,
    RandomFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomShortestSize,
    RandomVerticalFlip,
    Resize,
    ScaleJitter,
    TrivialAugmentWide,
    Views,
)
from tests.advice.advised import advised
from tests.image.pictures import distance, encode, noise, same

TARGETS = {"masks": "mask", "boxes": "boxes", "box_labels": "labels"}
# What Pillow does to show a file with each EXIF orientation.
UPRIGHT = [None, None, "FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE"]
UPRIGHT.append("ROTATE_90")
COLOURS = np.zeros((256, 3), np.uint8)  # of each class in the image. Padding is black
COLOURS[:4] = (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255)


def turned(array, turn):
    return np.array(Image.fromarray(array).transpose(Image.Transpose[UPRIGHT[turn]])) if turn > 1 else array


def with_turn(image, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    return encode(image, "PNG", exif=exif)


def palette_file(mask):
    image = Image.fromarray(mask)
    image.putpalette(bytes(range(256)) * 3)
    return encode(image, "PNG")


def boxes_of(mask):
    """The tight box around each of the classes 1 to 3 that it has."""
    found = {label: np.nonzero(mask == label) for label in (1, 2, 3)}
    return {label: [x.min(), y.min(), x.max() + 1, y.max() + 1] for label, (y, x) in found.items() if len(y)}


def painted(rng, turn=1, annotated="upright"):
    """A row with up to three rectangles that do not touch, in its image, its mask and its boxes."""
    height, width = rng.randrange(48, 80), rng.randrange(48, 80)
    mask = np.zeros((height, width), np.uint8)
    for label, cell in zip(range(1, rng.choice([1, 3, 4, 4])), rng.sample(range(4), 3), strict=False):
        top, left = cell // 2 * height // 2, cell % 2 * width // 2
        rows, columns = (
            slice(at + rng.randrange(6), at + size // 2 - rng.randrange(1, 6))
            for at, size in ((top, height), (left, width))
        )
        mask[rows, columns] = label
    drawn = turned(mask, turn) if annotated == "upright" else mask
    boxes = boxes_of(drawn)
    return {
        "image": with_turn(COLOURS[mask], turn),
        "mask": palette_file(drawn),
        "boxes": np.array(list(boxes.values()), np.float32).reshape(-1, 4),
        "labels": np.array(list(boxes), np.int64),
    }


def rows_of(ds, *steps, seed=0, **options):
    """The rows, all made in one block."""
    ds = ds.map(Pipeline("image", *steps, **options))
    (rows,) = fl.DataLoader(ds, len(ds), seed=seed, collate_fn=list, num_workers=0)
    return rows


def any_step(rng, slanting, depth=0):
    size, method = (rng.randrange(40, 90), rng.randrange(40, 90)), rng.choice(["nearest", "bilinear"])
    steps = [
        RandomFlip(),
        RandomVerticalFlip(),
        CenterCrop(size),
        CropOrPad(*size),
        RandomCrop(size, padding=rng.choice([None, (1, 5, 7, 2)]), pad_if_needed=True),
        Resize(rng.choice([size, size[0]]), rng.choice(["nearest-exact", "bilinear", "bicubic"])),
        Resize(size, cover=True),
        RandomResizedCrop(size, scale=(0.4, 1)),
        ScaleJitter(size, (0.8, 1.6)),
        RandomShortestSize([40, 64], max_size=100),
        RandomRotation((rng.choice([90, 180, 270]),) * 2, method, expand=True),
        RandomAffine(0, translate=(0.3, 0.2), scale=(0.8, 1.3), interpolation=method),
    ]
    if slanting:
        steps += 2 * [
            RandomRotation(180, method, expand=rng.random() < 0.5, center=rng.choice([None, (20, 30)])),
            RandomAffine(40, (0.1, 0.1), (0.8, 1.2), (-15, 15, -15, 15), method, center=rng.choice([None, (30, 20)])),
        ]
    if depth < 2 and rng.random() < 0.25:
        one, two, three = (any_step(rng, slanting, depth + 1) for _ in range(3))
        return rng.choice([RandomApply([one, two]), RandomChoice([one, [two, three]])])
    return rng.choice(steps)


def away_from_edges(mask, reach):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mask, reach, constant_values=9), (2 * reach + 1,) * 2)
    return windows.min(axis=(2, 3)) == windows.max(axis=(2, 3))


@pytest.mark.parametrize("seed", range(60))
def test_image_mask_and_boxes_agree_after_any_steps_under_every_exif_turn(seed):
    rng = random.Random(seed)
    slanting, annotated = seed % 2, rng.choice(["stored", "upright"])
    steps = [any_step(rng, slanting) for _ in range(rng.randrange(1, 5))]
    source = fl.as_dataset([painted(rng, turn, annotated) for turn in range(1, 9)])
    for row in rows_of(source, Decode(), *steps, seed=seed, annotated=annotated, **TARGETS):
        image, mask = row["image"], row["mask"]
        assert (mask.shape, mask.dtype, row["boxes"].dtype) == (image.shape[:2], np.uint8, np.float32)
        assert set(np.unique(mask)) <= {0, 1, 2, 3, 255}
        inner = away_from_edges(mask, 2)
        wrong = (abs(image.astype(int) - COLOURS[mask]).max(axis=2) > 110) & inner
        assert wrong.sum() <= 0.005 * inner.sum(), steps
        boxes, tight = dict(zip(row["labels"].tolist(), row["boxes"], strict=True)), boxes_of(mask)
        for label, (x1, y1, x2, y2) in boxes.items():
            assert 0 <= x1 < x2 <= mask.shape[1]
            assert 0 <= y1 < y2 <= mask.shape[0]
            assert slanting or label in tight or min(x2 - x1, y2 - y1) < 2.5, steps
        for label, around in tight.items():
            if label not in boxes:
                assert min(np.subtract(around[2:], around[:2])) < 2.5, steps
                continue
            slack = (boxes[label] - around) * (-1, -1, 1, 1)  # a slanted shape's hull may be loose, but never cuts it
            assert slack.min() > -2.5, steps
            assert slanting or slack.max() < 2.5, steps


@pytest.mark.parametrize("seed", range(8))
def test_a_row_is_the_same_whichever_rows_share_its_block(seed):
    rng = random.Random(seed)
    steps = Pipeline("image", Decode(), *(any_step(rng, True) for _ in range(4)), **TARGETS)
    ds = fl.as_dataset([painted(rng) for _ in range(6)]).map(steps)
    together, alone = (
        [row for batch in fl.DataLoader(ds, size, seed=3, collate_fn=list, num_workers=0) for row in batch]
        for size in (6, 1)
    )
    for one, other in zip(together, alone, strict=True):
        for name in one:
            same(one[name], other[name])


def scene(boxes, labels=None, height=10, width=20, **more):
    labels = [list(range(len(each))) for each in boxes] if labels is None else labels
    images = np.zeros((len(boxes), height, width, 3), np.uint8)
    return fl.as_dataset({"image": images, "boxes": boxes, "labels": labels, **more})


def boxed(ds, *steps):
    return ds.map(Pipeline("image", *steps, boxes="boxes", box_labels="labels"))


def test_boxes_are_clipped_after_every_step_and_vanish_with_their_labels():
    ds = scene([[[0, 0, 5, 10], [3, 2, 18, 8], [7, 7, 7, 9], [-4, 1, 9, 99]], []], area=[[1, 2, 3, 4], []])
    batch = boxed(ds, CenterCrop((10, 10)), CropOrPad(10, 20)).take([0, 1])
    assert batch["boxes"].tolist() == [[[5, 2, 15, 8], [5, 1, 9, 10]], []]
    assert batch["labels"].tolist() == [[1, 3], []]
    assert batch["area"].tolist() == [[1, 2, 3, 4], []]


def test_a_turned_box_is_the_hull_of_its_corners():
    ds = boxed(scene([[[8, 8, 12, 12]]], height=20), RandomRotation((45, 45)))
    np.testing.assert_allclose(ds[0]["boxes"], [10 + np.array([-1, -1, 1, 1]) * 8**0.5], rtol=1e-6)


@pytest.mark.parametrize("boxes", [[[], []], [[[1, 2, 3, 4]]] * 2, np.ones((2, 3, 4)).cumsum(2), np.zeros((2, 0, 4))])
@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.cache(), lambda ds: ds.map(dict)])
def test_boxes_are_ragged_float32_also_where_all_rows_have_as_many(boxes, then):
    ds = then(boxed(scene(boxes), Resize((20, 20))))
    batch = next(iter(fl.DataLoader(ds, 2)))
    assert type(batch["boxes"]) is type(batch["labels"]) is fl.Ragged
    assert (batch["boxes"].values.dtype, batch["boxes"].values.shape) == (np.float32, (2 * len(boxes[0]), 4))
    assert next(iter(fl.DataLoader(ds, 2, pad={"boxes": fl.Pad(0, length=5)})))["boxes"].shape == (2, 5, 4)


@pytest.mark.parametrize(
    "labels",
    [
        [["a", "b"], [], ["c"]],
        pa.array([["a", "b"], [], ["c"]]),
        [[{"id": 1}, {"id": 2}], [], [{"id": 3}]],
        [np.eye(2), np.zeros((0, 2)), np.ones((1, 2))],
        [[None, 2], [], [None]],
        [[True, False], [], [True]],
    ],
)
def test_labels_may_be_of_any_kind(labels):
    ds = scene([[[0, 0, 2, 2], [8, 2, 12, 8]], [], [[8, 2, 12, 8]]], labels)
    given = [np.asarray(row["labels"]).tolist() for row in ds]
    for source in ds, ds.map(dict):
        kept = [np.asarray(row["labels"]).tolist() for row in boxed(source, CenterCrop(10))]
        assert kept == [given[0][1:], [], given[2]]


def masked(masks, *steps, size=(4, 6), **options):
    images = np.zeros((len(masks), *size, 3), np.uint8)
    ds = fl.as_dataset(range(len(masks))).map(lambda n: {"image": images[n], "mask": masks[n]})
    return ds.map(Pipeline("image", *steps, masks="mask", **options))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64])
def test_masks_keep_their_numbers_and_type_whatever_is_done_to_the_colours(dtype):
    mask = (np.arange(24).reshape(4, 6) * (10 if dtype == np.uint8 else 2001)).astype(dtype)
    forms = [mask, mask[..., None], *([encode(mask, "PNG"), Image.fromarray(mask)] if mask.dtype.kind == "u" else [])]
    steps = Resize((8, 12), "bicubic"), ColorJitter(0.5), CropOrPad(10, 12), Normalize(9, 3), RandomErasing(1)
    for form in forms:
        expected = np.pad(mask.repeat(2, 0).repeat(2, 1), ((1, 1), (0, 0)), constant_values=77)
        same(masked([form] * 2, *steps, mask_fill=77, layout="CHW").take([0, 1])["mask"], np.stack([expected] * 2))


def test_a_mask_is_sampled_at_pixel_centres_and_mirrored_where_the_image_is():
    mask = np.arange(24, dtype=np.uint8).reshape(4, 6)
    same(masked([mask], Resize((4, 2), "nearest"))[0]["mask"], mask[:, 1::3])
    mirrored = masked([mask], RandomCrop((8, 8), padding=(1, 2), padding_mode="reflect"))
    same(mirrored[0]["mask"], np.pad(mask, ((2, 2), (1, 1)), "reflect"))


def test_several_masks_and_columns_of_boxes():
    mask = np.arange(200, dtype=np.uint8).reshape(1, 10, 20)
    ds = scene([[[0, 0, 2, 2]]], faces=[[[1, 1, 3, 3]]], a=mask, b=mask + 1)
    row = ds.map(Pipeline("image", RandomFlip(1), masks=["a", "b"], boxes=["boxes", "faces"]))[0]
    same(np.stack([row["a"], row["b"] - 1]), np.concatenate([mask, mask])[..., ::-1])
    assert (row["boxes"].tolist(), row["faces"].tolist()) == ([[18, 0, 20, 2]], [[17, 1, 19, 3]])


def test_the_arrays_of_the_dataset_stay_as_they_are():
    rng = np.random.default_rng(0)
    row = {"image": noise(rng, 9, 9), "mask": noise(rng, 9, 9)[..., 0].copy(), "labels": np.array([4, 5])}
    row["boxes"] = np.array([[-1, 0, 5, 5], [0, 0, 1, 1]], np.float32)
    before = pickle.dumps(row)
    for source in fl.as_dataset([0]).map(lambda _: row), fl.as_dataset({name: row[name][None] for name in row}):
        for steps in (), (RandomFlip(1), CenterCrop(5)):
            for value in source.map(Pipeline("image", *steps, **TARGETS)).take([0]).values():
                getattr(value, "values", value)[...] = 0
    assert pickle.dumps(row) == before


@pytest.mark.parametrize("turn", range(2, 9))
@pytest.mark.parametrize("annotated", ["stored", "upright"])
def test_without_annotated_the_size_of_a_mask_decides_where_it_can(turn, annotated):
    ds = fl.as_dataset([painted(random.Random(0)), painted(random.Random(1), turn, annotated)])
    told = rows_of(ds, Decode(), annotated=annotated, **TARGETS)[1]
    assert len(told["boxes"])
    assert told["mask"].shape[0] != told["mask"].shape[1]
    same(told["image"], COLOURS[told["mask"]])
    assert told["boxes"].tolist() == list(boxes_of(told["mask"]).values())
    unclear = [{"boxes": "boxes"}] + [TARGETS, {"masks": "mask"}] * (turn < 5)
    for options in unclear:
        with advised(fl.DataError, "row 1", f"orientation {turn}", 'annotated="stored"', 'annotated="upright"'):
            rows_of(ds, Decode(), **options)
    if turn >= 5:
        for name, value in rows_of(ds, Decode(), **TARGETS)[1].items():
            same(value, told[name])
        wrong = "stored" if annotated == "upright" else "upright"
        with advised(fl.DataError, "row 1", f'annotated="{wrong}" is wrong', "leave that option out"):
            rows_of(ds, Decode(), annotated=wrong, **TARGETS)


@pytest.mark.parametrize("annotated", [None, "stored"])
def test_a_mask_with_the_exif_turn_of_its_photo_is_turned_once(annotated):
    mask = np.array([[0, 1], [2, 3]], np.uint8)
    row = {"image": with_turn(COLOURS[mask], 6), "mask": with_turn(mask, 6), "boxes": [[1, 0, 2, 1]], "labels": [1]}
    (made,) = rows_of(fl.as_dataset([row]), Decode(), annotated=annotated, **TARGETS)
    same(made["mask"], turned(mask, 6))
    assert made["boxes"].tolist() == [boxes_of(made["mask"])[1]]


def test_arrays_have_no_turn_so_the_pipeline_that_decodes_them_must_make_it():
    with pytest.warns(UserWarning, match="to the Pipeline that begins with Decode"):
        Pipeline("image", RandomFlip(), annotated="stored", **TARGETS)
    decoded = fl.as_dataset([painted(random.Random(1), 3, "stored")])
    decoded = decoded.map(Pipeline("image", Decode(), annotated="stored", **TARGETS)).cache()
    (row,) = rows_of(decoded, RandomFlip(1), **TARGETS)
    same(row["image"], COLOURS[row["mask"]])
    assert row["boxes"].tolist() == list(boxes_of(row["mask"]).values())


@pytest.mark.parametrize("turn", [1, 6])
def test_a_reduced_decode_changes_no_mask_or_box(turn):
    row = painted(random.Random(1), turn, "stored")
    mask, exif = np.array(Image.open(io.BytesIO(row["mask"]))).repeat(9, 0).repeat(9, 1), Image.Exif()
    exif[0x0112] = turn
    row |= {"image": encode(COLOURS[mask], exif=exif), "mask": mask, "boxes": row["boxes"] * 9}
    steps = RandomVerticalFlip(1), ScaleJitter(100, (0.6, 1)), RandomCrop(40)
    (whole,), (small,) = (
        rows_of(fl.as_dataset([row]), Decode(reduce=less), *steps, **TARGETS) for less in (False, True)
    )
    assert 0 < distance(whole["image"], small["image"]) < 8
    for name in TARGETS.values():
        same(whole[name], small[name])


def test_a_turned_photo_with_no_boxes_needs_no_option():
    ds = fl.as_dataset([{"image": with_turn(np.zeros((4, 6), np.uint8), 6), "boxes": [], "labels": []}])
    assert boxed(ds, Decode())[0]["boxes"].shape == (0, 4)


GOOD = {"mask": palette_file(np.zeros((4, 6), np.uint8)), "boxes": [[0, 0, 2, 2]], "labels": [7]}


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("mask", palette_file(np.zeros((6, 4), np.uint8)), "the mask is 6 x 4 pixels, but its image is 4 x 6"),
        ("mask", encode(np.zeros((4, 6, 3), np.uint8), "PNG"), "one class number a pixel"),
        ("mask", GOOD["mask"][:-30], "damaged"),
        ("mask", None, "missing"),
        ("boxes", [0, 0, 2, 2], r"\(n, 4\).* the shape \(4,\)"),
        ("boxes", [[0, 0, 2, 2, 1]], r"the shape \(1, 5\)"),
        ("boxes", [[0, 0, 2, 2], [1, 2]], r"\(n, 4\)"),
        ("boxes", [["0", "0", "2", "2"]], r"\(n, 4\)"),
        ("boxes", [[0, 0, float("nan"), 2]], "finite"),
        ("boxes", [[0, 0, float("inf"), 2]], "finite"),
        ("boxes", [[3, 3, 2, 2]], r"\(x, y, width, height\)"),
        ("boxes", None, "fill_missing"),
        ("labels", [7, 8], "length is 2, and that of .boxes. is 1"),
        ("labels", None, "fill_missing"),
    ],
)
def test_a_bad_row_is_named_and_can_be_skipped(column, value, words):
    rows = [{"image": np.zeros((4, 6, 3), np.uint8), **GOOD, "n": n} for n in range(4)]
    rows[2][column] = value
    for source in fl.as_dataset(rows), fl.as_dataset(range(4)).map(rows.__getitem__):
        ds = source.map(Pipeline("image", Resize((2, 3)), **TARGETS))
        with pytest.raises(fl.DataError, match=rf"row 2, column .{column}.: .*{words}"):
            ds.take(range(4))
        with pytest.warns(UserWarning, match="1"):
            assert [row["n"] for row in ds.cache(on_error="skip")] == [0, 1, 3]


def test_the_ways_out_that_errors_give():
    gaps = scene([[[1, 1, 2, 2]], None], [[3], None])
    with advised(fl.DataError, "fill_missing and the value []"):
        boxed(gaps).take([0, 1])
    assert boxed(gaps.fill_missing({"boxes": [], "labels": []})).take([0, 1])["labels"].tolist() == [[3], []]
    with advised(fl.DataError, "leave it out of box_labels"):
        boxed(scene([[[1, 1, 2, 2]]], [3]))[0]
    mask = np.zeros((4, 6), np.uint8)
    with advised(fl.DataError, "mask_fill is -100", "from 0 to 255"):
        masked([mask], CenterCrop(8), mask_fill=-100)[0]
    assert masked([mask.astype(np.int64)], CenterCrop(8), mask_fill=-100)[0]["mask"][0, 0] == -100
    with advised(fl.DataError, "row 0", "(4, 6, 3)", "class numbers in a map"):
        masked([np.zeros((4, 6, 3), np.uint8)])[0]


@pytest.mark.parametrize("options", [{"masks": "mask"}, {"boxes": "boxes"}])
@pytest.mark.parametrize(
    "step", [RandAugment(), RandomChoice([[], RandomApply([TrivialAugmentWide()])]), Views(a=[RandomFlip()])]
)
def test_policies_and_views_are_refused(step, options):
    with pytest.raises(ValueError, match="cannot be used with masks or boxes"):
        Pipeline("image", step, **options)


def test_the_ways_around_policies_and_views():
    ds = scene([[[8, 2, 12, 8]]]).map(lambda row: row | {"other": row["image"], "its boxes": row["boxes"]})
    ds = boxed(ds, RandomChoice([ColorJitter(0.4), RandomAffine(0)])).map(
        Pipeline("other", Resize(5), boxes="its boxes")
    )
    assert (ds[0]["boxes"].tolist(), ds[0]["its boxes"].tolist()) == ([[8, 2, 12, 8]], [[4, 1, 6, 4]])


def test_apply_must_keep_the_size():
    ds = scene([[[0, 0, 2, 2]]])
    row = boxed(ds, RandomFlip(1), Apply(lambda image, rng: image + 1), RandomVerticalFlip(1))[0]
    assert (row["boxes"].tolist(), row["image"].min()) == ([[18, 8, 20, 10]], 1)
    with pytest.raises(fl.DataError, match=r"must keep the size 10 x 20, but .* 5 x 20"):
        boxed(ds, Apply(lambda image, rng: image[::2]), Resize((10, 20)))[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"masks": "image"}, "only one of"),
        ({"boxes": "b", "box_labels": ["b"]}, "only one of"),
        ({"box_labels": "labels"}, "needs boxes"),
        ({"boxes": ["a", "b"], "box_labels": "labels"}, "the one column"),
        ({"boxes": "b", "mask_fill": 0}, "needs masks"),
        ({"masks": "m", "mask_fill": 0.5}, "class number"),
        ({"annotated": "stored"}, "needs masks or boxes"),
        ({"masks": "m", "annotated": True}, "annotated must be"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Pipeline("image", **options)


def test_each_option_is_in_the_repr_and_the_name_of_a_cache():
    options = [{}, {"masks": "m"}, {"masks": "m", "mask_fill": 0}, {"masks": "m", "annotated": "upright"}]
    options += [{"boxes": "m"}, {"boxes": "m", "box_labels": ["a", "b"]}]
    pipelines = [Pipeline("image", **each) for each in options]
    assert len({pipeline._signature() for pipeline in pipelines}) == len(options)
    assert repr(pipelines[-1]) == "Pipeline('image', layout='HWC', boxes='m', box_labels=['a', 'b'])"


@pytest.fixture
def stored(tmp_path):
    """The same rows as files with masks beside them, as COCO's JSON, as JSON Lines and as Parquet."""
    rows = [painted(random.Random(n)) for n in range(7)]
    assert {len(row["boxes"]) for row in rows} >= {0, 3}
    (tmp_path / "images").mkdir()
    document, lines = {"images": [], "annotations": [], "categories": [{"id": n, "name": n} for n in (1, 2, 3)]}, []
    for n, row in enumerate(rows):
        paths = {"image": tmp_path / "images" / f"{n}.png", "mask": tmp_path / "images" / f"{n}.mask"}
        for name, path in paths.items():
            path.write_bytes(row[name])
        document["images"].append({"id": n, "file_name": f"{n}.png", "height": 1, "width": 1})
        for (x1, y1, x2, y2), label in zip(row["boxes"].tolist(), row["labels"].tolist(), strict=True):
            document["annotations"].append({"image_id": n, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]})
        lines.append(json.dumps(row | {name: str(path) for name, path in paths.items()}, default=np.ndarray.tolist))
    (tmp_path / "coco.json").write_text(json.dumps(document))
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    fl.write(fl.as_dataset(rows), tmp_path / "rows.parquet")
    return rows


def test_every_kind_of_source_gives_the_same_rows(stored, tmp_path):
    steps = Decode(), Resize((30, 40)), RandomFlip(1), CenterCrop(12)
    expected = rows_of(fl.as_dataset(stored), *steps, **TARGETS)
    sources = [
        (read(tmp_path / name), TARGETS) for name in ("rows.jsonl", "rows.parquet") for read in (fl.read, fl.stream)
    ]
    sources += [
        (fl.stream(tmp_path / "rows.parquet").map(dict), TARGETS),
        (fl.read(tmp_path / "coco.json", fl.COCO(tmp_path / "images")), {"boxes": "boxes", "box_labels": "labels"}),
        (fl.read(tmp_path / "images", fl.ImageFolder(beside={"mask": ".mask"})), {"masks": "mask"}),
    ]
    for source, options in sources:
        made = source.map(Pipeline("image", *steps, **options))
        for kept in ["image", *options.values()], [[*options.values()][-1]]:
            for size in 1, 7:
                batches = fl.DataLoader(made.keep(*kept), size, collate_fn=list)
                for row, wanted in zip((row for batch in batches for row in batch), expected, strict=True):
                    for name in kept:
                        same(row[name], wanted[name])


def test_masks_of_many_sizes_can_be_cached_padded_and_put_through_another_pipeline(stored):
    decoded = fl.as_dataset(stored).map(Pipeline("image", Decode(), **TARGETS))
    expected = rows_of(fl.as_dataset(stored), Decode(), Resize(20), **TARGETS)
    for ds in decoded, decoded.cache(), decoded.map(dict):
        for row, wanted in zip(rows_of(ds, Resize(20), **TARGETS), expected, strict=True):
            for name in wanted:
                same(row[name], wanted[name])
    pad = {"image": fl.Pad(0, axis=(0, 1)), "mask": fl.Pad(255, axis=(0, 1))}
    batch = next(iter(fl.DataLoader(decoded, 7, pad=pad)))
    same(batch["image"], COLOURS[batch["mask"]])


def test_labels_keep_their_classes():
    ds = boxed(scene([[[0, 0, 2, 2], [8, 2, 12, 8]]], [["cat", "dog"]]).encode_labels("labels"), CenterCrop(10))
    assert [ds.classes["labels"][label] for label in ds[0]["labels"]] == ["dog"]


def test_tuples_and_no_rows():
    steps = Pipeline(0, Resize((2, 3)), masks=1, boxes=2)
    ds = fl.as_dataset((np.zeros((1, 4, 6), np.uint8), np.ones((1, 4, 6), np.uint8), [[[0, 0, 2, 2]]])).map(steps)
    assert [part.shape for part in ds[0]] == [(2, 3, 1), (2, 3), (1, 4)]
    _, masks, boxes = ds.take([])
    assert (masks.shape, boxes.values.shape) == ((0, 2, 3), (0, 4))
