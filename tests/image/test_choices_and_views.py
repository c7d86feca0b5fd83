"""Steps that hold other steps, or a user's function."""

import pickle
import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedline as fl
from feedline.image import (
    Apply,
    CenterCrop,
    ColorJitter,
    Decode,
    GaussianBlur,
    Normalize,
    Pipeline,
    RandAugment,
    RandomApply,
    RandomChoice,
    RandomCrop,
    RandomErasing,
    RandomFlip,
    RandomGrayscale,
    RandomResizedCrop,
    RandomSolarize,
    Resize,
    TrivialAugmentWide,
    Views,
    encoded,
    stage,
)
from tests.image.pictures import encode, photo, same, through

PHOTOS = [photo(20 + 3 * n, 40 - 2 * n, n) for n in range(7)]
UNCHANGED = Apply(lambda image, rng: image)
SURE = [  # steps whose result no draw changes
    CenterCrop((15, 45)),
    Resize((17, 13)),
    RandomFlip(1),
    RandomGrayscale(1),
    RandomSolarize(90, 1),
    ColorJitter(contrast=(1.5, 1.5)),
    GaussianBlur(5, 1),
    Apply(lambda image, rng: image[::-1].repeat(2, axis=1)),
]
RANDOM = [
    RandomResizedCrop((14, 18)),
    RandomCrop(12, 2, True, padding_mode="reflect"),
    RandomFlip(),
    ColorJitter(0.4, 0.4, 0.2, 0.1),
    GaussianBlur(23),
    RandAugment(),
    TrivialAugmentWide(fill=9),
    RandomErasing(),
]


def dataset(values):
    return fl.as_dataset({"n": np.arange(len(values))}).map(lambda row: {"image": values[row["n"]], "n": row["n"]})


def rows_of(rows, batch_size):
    return [row for batch in fl.DataLoader(rows, batch_size, collate_fn=list, num_workers=0) for row in batch]


@pytest.mark.parametrize("seed", range(12))
def test_each_image_gets_exactly_one_of_the_choices(seed):
    rng = random.Random(seed)
    before, one, other, after = (rng.sample(SURE, rng.randint(0, 3)) for _ in range(4))
    found = through(PHOTOS * 4, *before, RandomChoice([one, [RandomApply(other)] if other else []]), *after)
    ways = [through(PHOTOS * 4, *before, *steps, *after) for steps in (one, other, [])]
    taken = np.array([[np.array_equal(*pair) for pair in zip(found, way, strict=True)] for way in ways])
    assert taken.any(axis=0).all()
    assert taken.any(axis=1).all() or not other


def random_steps(rng, depth=2):
    def step():
        if not depth or rng.random() < 0.6:
            return rng.choice(RANDOM + SURE)
        inner = random_steps(rng, depth - 1)
        return RandomApply(inner) if rng.random() < 0.5 else RandomChoice([inner, random_steps(rng, depth - 1)])

    return [step() for _ in range(rng.randint(1, 3))]


@pytest.mark.parametrize("seed", range(20))
def test_a_row_is_the_same_whichever_others_come_with_it(seed, monkeypatch):
    rng = random.Random(seed)
    views = Views(one=random_steps(rng), more=(3, [*random_steps(rng), Resize((9, 8))]))
    steps = *random_steps(rng), views, Normalize(100, 50), RandomErasing(value="random")
    rows = dataset(PHOTOS).map(Pipeline("image", *steps, layout="CHW"))
    alone = rows_of(rows, 1)
    monkeypatch.setattr(stage, "RUN_VALUES", rng.choice([1, 2000, 9000, 1 << 19]))
    for row, other in zip(alone, rows_of(rows, 7), strict=True):
        same(row["one"], other["one"])
        same(row["more"], other["more"])


def test_nested_steps_draw_their_own_numbers():
    def halve(axis):
        return Apply(lambda image, rng: image // np.uint8(1 + (np.arange(3) == axis) * rng.integers(2)))

    steps = RandomApply([halve(0), RandomApply([halve(1)], 1)], 1), RandomChoice([halve(2), halve(2)])
    counts = Counter(image.tobytes() for image in through([np.full((1, 1, 3), 200, np.uint8)] * 400, *steps))
    assert len(counts) == 8
    assert min(counts.values()) > 28
    flips = through([PHOTOS[0]] * 400, RandomApply([RandomFlip()]))
    assert 70 < sum((image != PHOTOS[0]).any() for image in flips) < 130


def test_a_seed_gives_nested_steps_and_views_the_same_draws_in_every_release():
    place = RandomChoice([RandomCrop(1), [RandomFlip(), RandomCrop(1)]])
    rows = fl.as_dataset({"image": np.tile(np.arange(100, dtype=np.uint8), (3, 1, 1))})
    (batch,) = fl.DataLoader(rows.map(Pipeline("image", Views(one=place, more=(2, place)))), 3, seed=7)
    assert (batch["one"].ravel().tolist(), batch["more"].ravel().tolist()) == ([51, 48, 2], [44, 8, 8, 38, 80, 31])


def test_choices_follow_their_weights():
    choice = RandomChoice([CenterCrop(size) for size in (1, 2, 3, 4)], p=[1, 0, 3, 0])
    sizes = Counter(len(image) for image in through([PHOTOS[0]] * 400, choice))
    assert sizes.keys() == {1, 3}
    assert 70 < sizes[1] < 130


def test_an_image_need_not_fit_a_step_that_it_does_not_take():
    same(through(PHOTOS, RandomApply([RandomCrop(100)], 1e-9))[0], PHOTOS[0])


def test_a_resize_that_an_image_does_not_take_spreads_no_nan():
    depths = PHOTOS[0].astype(np.float32)
    depths[5, 5] = np.nan
    found = through([depths] * 8, RandomApply([Resize((4, 4), "bicubic")]))
    assert {len(image) for image in found} == {4, len(depths)}
    for image in found:
        if len(image) > 4:
            same(image, depths)


def test_apply_gets_the_pixels_so_far_and_numbers_of_its_own():
    def stamp(image, rng):
        image[0, 0] = rng.integers(256, size=3)
        return ImageOps.flip(Image.fromarray(image))

    images = np.stack([PHOTOS[0]] * 4)
    rows = fl.as_dataset({"image": images}).map(Pipeline("image", Apply(stamp), Normalize(0, 2), layout="CHW"))
    loader = fl.DataLoader(pickle.loads(pickle.dumps(rows)), 4)
    found = np.concatenate([batch["image"] for _ in range(2) for batch in loader])
    assert len(np.unique(found[:, :, -1, 0], axis=0)) == 8
    assert (found[:, :, :-1] == np.moveaxis(PHOTOS[0][:0:-1], -1, 0) / 2).all()
    assert (images == PHOTOS[0]).all()
    same(next(iter(fl.DataLoader(rows, 2)))["image"], found[:2])


def test_an_error_in_apply_names_its_row():
    def picky(image, rng):
        if len(image) == len(PHOTOS[2]):
            raise fl.DataError("too tall.")
        return image

    rows = dataset(PHOTOS).map(Pipeline("image", Views(near=(3, [Apply(picky), CenterCrop(4)]))))
    with pytest.raises(fl.DataError, match=r'row 2, column "image": too tall'):
        rows_of(rows, 7)
    with pytest.warns(UserWarning, match="too tall"):
        assert next(iter(fl.DataLoader(rows, 7, on_error="skip")))["n"].tolist() == [0, 1, 3, 4, 5, 6]
    with pytest.raises(TypeError, match=r"must return the image.*It returned None"):
        through(PHOTOS, Apply(lambda image, rng: None))
    with pytest.raises(TypeError, match="must keep the type uint8"):
        through(PHOTOS, RandomApply([Apply(lambda image, rng: image / 2)], 1))


def test_views_replace_the_column_and_share_only_the_steps_before_them():
    views = Views(wide=[], near=(3, [CenterCrop(6)]))
    rows = dataset([PHOTOS[0]] * 8).map(Pipeline("image", RandomCrop(10), views, RandomFlip(), layout="CHW"))
    (batch,) = fl.DataLoader(rows, 8)
    assert {name: column.shape for name, column in batch.items()} == {
        "wide": (8, 3, 10, 10),
        "near": (8, 3, 3, 6, 6),
        "n": (8,),
    }
    middle = batch["wide"][:, None, :, 2:8, 2:8]
    alike, mirrored = ((batch["near"] == each).all(axis=(2, 3, 4)) for each in (middle, middle[..., ::-1]))
    assert (alike ^ mirrored).all()
    assert (alike.any(axis=1) & mirrored.any(axis=1)).any()
    assert len(np.unique(batch["wide"], axis=0)) > 4


@pytest.mark.parametrize("after", [[], [UNCHANGED]], ids=["kernels", "apply"])
@pytest.mark.parametrize("before", [[], [CenterCrop(200)]], ids=["whole", "cropped"])
def test_views_decode_each_file_once_as_far_as_any_view_needs(monkeypatch, before, after):
    files = [encode(photo(300, 400, seed)) for seed in range(4)]
    steps = *before, Views(one=[RandomCrop(20)], two=(2, [RandomResizedCrop(16, (0.01, 0.02))])), *after
    expected = rows_of(dataset(through(files, Decode())).map(Pipeline("image", *steps)), 4)
    calls, decode = [], encoded.decode
    monkeypatch.setattr(encoded, "decode", lambda *given: calls.append(given) or decode(*given))
    for row, other in zip(rows_of(dataset(files).map(Pipeline("image", Decode(), *steps)), 4), expected, strict=True):
        same(row["one"], other["one"])
        same(row["two"], other["two"])
    assert len(calls) == 4


def test_views_are_columns_like_any_other():
    table = fl.as_dataset({"image": np.stack([PHOTOS[0]] * 2), "n": [5, 6]})
    rows = table.map(Pipeline("image", Views(image=CenterCrop(2), small=(1, Resize(10)))))
    assert repr(rows) == "Dataset(2 rows; image: uint8[2, 2, 3], small: uint8[1, 10, 20, 3], n: int64)"
    assert rows.keep("n").column("n").tolist() == [5, 6]
    same(rows.cache().column("small"), rows.keep("small").column("small"))
    with pytest.raises(ValueError, match="Views would replace this column"):
        table.map(Pipeline("image", Views(n=[])))
    with pytest.raises(ValueError, match='no column "image"'):
        table.map(Pipeline("image", Views(other=[]))).column("image")


def test_a_pipeline_leaves_other_images_of_many_sizes_for_their_own():
    rows = dataset(PHOTOS).map(lambda row: {"a": row["image"], "b": row["image"], "n": np.int8(row["n"])})
    first = rows.map(Pipeline("a", Resize((4, 4))))
    (batch,) = fl.DataLoader(first.map(Pipeline("b", Resize((4, 4)))), 7)
    same(batch["a"], batch["b"])
    same(batch["n"], np.arange(7, dtype=np.int8))
    with pytest.raises(fl.DataError, match='column "b"'):
        list(fl.DataLoader(first, 7))


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: RandomApply([]), ValueError, "at least one step"),
        (lambda: RandomApply([abs]), TypeError, r"use Apply\(fn\)"),
        (lambda: RandomApply([Decode()]), ValueError, "must be the first step"),
        (lambda: RandomApply([Normalize(1, 2)]), ValueError, "Put it after RandomApply"),
        (lambda: RandomChoice([Views(a=[])]), ValueError, "Put it after RandomChoice"),
        (lambda: RandomChoice([[], []], [1]), ValueError, "a weight for each of the 2 choices"),
        (lambda: Views(), ValueError, "at least one name"),
        (lambda: Views(a=(0, [])), ValueError, "the count of a must be at least 1"),
        (lambda: Pipeline("image", Views(a=[Views(b=[])])), ValueError, "takes one Views"),
        (lambda: Apply(lambda image: image), TypeError, "must take two arguments"),
    ],
)
def test_wrong_arguments(make, kind, message):
    with pytest.raises(kind, match=message):
        make()
