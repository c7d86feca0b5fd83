"""Warps, flips, random scales and sizes from columns, and that fusing them changes no pixel."""

import random

import numpy as np
import pytest
import torch

import feedline as fl
from feedline.image import (
    Apply,
    CenterCrop,
    CropOrPad,
    Decode,
    Normalize,
    Pipeline,
    RandomAffine,
    RandomApply,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomShortestSize,
    RandomVerticalFlip,
    Resize,
    ScaleJitter,
    Views,
    encoded,
)
from tests.image.pictures import encode, noise, same, through

SIZES = ("height", "width")


@pytest.fixture
def images():
    rng = np.random.default_rng(0)
    return [noise(rng, *size) for size in [(1, 1), (1, 9), (9, 1), (2, 2), *rng.integers(3, 40, (8, 2))]]


def test_quarter_turns_and_vertical_flips_lose_no_pixel(images):
    for turns in range(-1, 5):
        for method in "nearest", "bilinear":
            step = RandomRotation((90 * turns, 90 * turns), method, expand=True)
            for found, image in zip(through(images, step), images, strict=True):
                same(found, np.rot90(image, turns))
    for found, image in zip(through(images, RandomVerticalFlip(1), layout="CHW"), images, strict=True):
        same(found, image[::-1].transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("dtype", "method"), [("u1", "nearest"), ("u1", "bilinear"), ("f4", "bilinear"), ("i8", "bilinear")]
)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_a_rotation_has_the_values_of_grid_sample(dtype, method, channels):
    image, fill = noise(np.random.default_rng(1), 23, 30, channels).astype(dtype), np.arange(channels) * 40
    cos, sin = np.cos(np.radians(33)), np.sin(np.radians(33))
    y, x = np.indices((23, 30)) - np.array([11, 14.5])[:, None, None]
    grid = torch.tensor(np.stack([(cos * x - sin * y) / 15, (sin * x + cos * y) / 11.5], axis=2))
    planes = torch.tensor(np.dstack([image, np.ones((23, 30))])).permute(2, 0, 1)
    sampled = torch.nn.functional.grid_sample(planes[None], grid[None], method, align_corners=False)[0]
    values, covered = np.split(sampled.permute(1, 2, 0).numpy(), [channels], axis=2)
    (found,) = through([image], RandomRotation((33, 33), method, fill=fill))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, (values - fill) * covered + fill, atol=0.001 + 0.5 * (dtype != "f4"))


def fixed_step(rng):
    size, angle = (rng.randrange(1, 50), rng.randrange(1, 50)), rng.uniform(-180, 180)
    return rng.choice(
        [
            RandomFlip(1),
            RandomVerticalFlip(1),
            CenterCrop(size),
            CropOrPad(*size),
            Resize(size, rng.choice(["nearest", "nearest-exact"])),
            Resize(size, rng.choice(["bilinear", "bicubic"]), antialias=rng.random() < 0.5),
            RandomRotation((angle, angle), rng.choice(["nearest", "bilinear"]), expand=rng.random() < 0.5, fill=9),
            RandomAffine((angle, angle), scale=(size[0] / 16,) * 2, interpolation="bilinear", center=size),
        ]
    )


def test_a_chain_gives_the_pixels_of_its_steps_one_by_one(images):
    for seed in range(120):
        rng = random.Random(seed)
        steps, expected = [fixed_step(rng) for _ in range(rng.randrange(2, 6))], images
        for step in steps:
            expected = through(expected, step)
        for found, wanted in zip(through(images, *steps), expected, strict=True):
            same(found, wanted)


@pytest.mark.parametrize(
    "resampling", [Resize(900), Resize(150, "bicubic"), Resize(50, "nearest"), RandomAffine(20, interpolation=2)]
)
def test_a_crop_after_a_resampling_decodes_only_what_it_keeps(resampling, monkeypatch):
    files, windows, decode = [encode(noise(np.random.default_rng(0), 300, 400))] * 8, [], encoded.decode

    def spying(data, found, mode, window, scratch, *more):
        windows.append(window)
        scratch[:] = 0
        return decode(data, found, mode, window, scratch, *more)

    monkeypatch.setattr(encoded, "decode", spying)
    before, after = (RandomFlip(), resampling), (RandomVerticalFlip(), RandomCrop(20, padding=30), RandomFlip())

    def made(*steps):
        return fl.as_dataset({"image": files}).map(Pipeline("image", Decode(), *steps)).take(range(8))["image"]

    # A step that is never taken draws as an Apply does, and an Apply keeps the two halves apart.
    found = made(*before, RandomApply([RandomFlip()], p=0), *after)
    assert max((bottom - top) * (right - left) for top, left, bottom, right in windows) < 300 * 400 / 5
    same(found, made(*before, Apply(lambda image, rng: image), *after))


def test_a_warp_after_normalize_fills_in_its_units(images):
    (found,) = through(images[-1:], Normalize(300, 2), RandomRotation((45, 45), expand=True, fill=0.5))
    assert found[0, 0].tolist() == [0.5] * 3


def test_random_scales_keep_the_proportions_and_at_least_a_pixel():
    photos = [np.zeros((30, 60, 1), np.uint8)] * 200
    assert {image.shape[:2] for image in through(photos, RandomShortestSize([10, 20, 40], 60))} == {
        (10, 20),
        (20, 40),
        (30, 60),
    }
    sizes = np.array([image.shape[:2] for image in through(photos, ScaleJitter((100, 40), (0.5, 2)))])
    assert (sizes[:, 0] == sizes[:, 1] // 2).all()
    assert 20 <= sizes[:, 1].min() < 24 < 76 < sizes[:, 1].max() < 80
    for step in ScaleJitter(4), RandomShortestSize(3, 4):
        assert through([np.zeros((1, 500, 1), np.uint8)], step)[0].shape[0] == 1


def sized(images, heights, widths):
    rows = [dict(zip(("image", *SIZES), row, strict=True)) for row in zip(images, heights, widths, strict=True)]
    return fl.as_dataset(range(len(rows))).map(rows.__getitem__)


@pytest.mark.parametrize(
    "step",
    [
        Resize,
        CenterCrop,
        RandomResizedCrop,
        ScaleJitter,
        lambda size: CropOrPad(*size),
        lambda size: RandomCrop(size, pad_if_needed=True),
        lambda size: RandomApply([Resize(size, cover=True), CenterCrop((size[0], 5))], p=0.7),
    ],
)
def test_sizes_from_columns_are_as_if_given_for_each_row(images, step):
    def rows(size):
        (batch,) = fl.DataLoader(ds.map(Pipeline("image", step(size))), 12, seed=1, collate_fn=list, num_workers=0)
        return [row["image"] for row in batch]

    ds = sized(images, [8, 21] * 6, [17, 6] * 6)
    found = rows(SIZES)
    for first, size in enumerate([(8, 17), (21, 6)]):
        for one, other in zip(found[first::2], rows(size)[first::2], strict=True):
            same(one, other)


def test_a_stream_reads_the_columns_that_only_a_size_names(tmp_path):
    fl.write(
        fl.as_dataset({"image": np.zeros((2, 4, 4), np.uint8), "height": [2, 2], "width": [3, 3]}),
        tmp_path / "a.parquet",
    )
    views = fl.stream(tmp_path / "a.parquet").map(Pipeline("image", Views(a=(3, [Resize(SIZES)])))).keep("a")
    assert next(iter(fl.DataLoader(views, 2)))["a"].shape == (2, 3, 2, 3, 1)


def test_cover_keeps_the_proportions_and_just_covers(images):
    for found, image in zip(through(images, Resize((24, 36), cover=True)), images, strict=True):
        spare = np.subtract(found.shape[:2], (24, 36))
        assert spare.min() == 0
        assert np.abs(np.array(image.shape[:2]) * max(24 / len(image), 36 / image.shape[1]) - found.shape[:2]).max() < 1


@pytest.mark.parametrize(
    ("heights", "words"),
    [
        ([4, 0], "row 1, column .height.: a size must be from 1"),
        ([4, 2**40], "row 1, column .height.: a size must be from 1"),
        ([4, None], "row 1, column .height.: a value is missing"),
        ([4, 4.5], "column .height.: a resize or a crop needs one integer a row"),
        ([4, 99], "row 1.* needs at least 99 x 3"),
    ],
)
def test_a_bad_size_is_named(heights, words):
    ds = sized([np.zeros((8, 8), np.uint8)] * 2, heights, [3, 3]).map(Pipeline("image", RandomCrop(SIZES)))
    with pytest.raises(fl.DataError, match=words):
        ds.take([0, 1])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Resize("size"), "two columns"),
        (lambda: Resize(8, max_size=20, cover=True), "Leave out max_size or cover"),
        (lambda: RandomVerticalFlip(2), "from 0 to 1"),
        (lambda: RandomRotation(-5), "not negative"),
        (lambda: RandomRotation((5, 1)), "the lesser first"),
        (lambda: RandomRotation(5, "bicubic"), "nearest.* or .bilinear"),
        (lambda: RandomRotation(5, center=3), "two numbers"),
        (lambda: RandomRotation(40, expand=True, center=(1e18, 0)), "center must be at most 1,048,576"),
        (lambda: RandomAffine(0, translate=(0, 5)), "shares from 0 to 1"),
        (lambda: RandomAffine(0, scale=(0, 1)), "positive"),
        (lambda: RandomAffine(0, shear=(1, 2, 3)), "one or two ranges"),
        (lambda: ScaleJitter(8, (2, 1)), "the lesser first"),
        (lambda: RandomShortestSize([]), "one or more"),
    ],
)
def test_bad_arguments_are_refused_when_the_step_is_built(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_maps_that_flatten_or_lose_the_image_give_padding(images):
    for step in RandomAffine(0, shear=(90, 90)), RandomAffine(9, scale=(1e-12, 1e-12), interpolation="bilinear"):
        assert [found.shape for found in through(images, step, CenterCrop(5))] == [(5, 5, 3)] * len(images)
    far = RandomRotation((180, 180), center=(1e6, 0), fill=7)
    assert all((found == 7).all() for found in through(images, Resize(9), far))
