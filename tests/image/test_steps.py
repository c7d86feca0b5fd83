"""Each step against a few lines of NumPy or against PyTorch, and chains of steps against the steps one by one."""

import enum
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import feedline as fl
from feedline.image import (
    CenterCrop,
    CropOrPad,
    Decode,
    DecodeRaw,
    Normalize,
    Pipeline,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from feedline.kernels.image.pixels import UNCACHED_BYTES
from tests.image.pictures import noise, same, through


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assorted(rng, count=12, channels=3):
    sizes = [(1, 1), (1, 9), (9, 1), *rng.integers(2, 40, (count - 3, 2))]
    return [noise(rng, *size, channels) for size in sizes]


def coordinates(height, width):
    """Each pixel holds its row, its column and a 1."""
    return np.dstack([*np.indices((height, width)), np.ones((height, width))]).astype(np.uint8)


def batch_of(image, count, *steps):
    return (
        fl.as_dataset({"image": np.stack([image] * count)}).map(Pipeline("image", *steps)).take(range(count))["image"]
    )


def interpolated(image, size, mode, antialias):
    planes = torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1)[None]
    if mode.startswith("bi"):
        planes = planes.double()
    resized = torch.nn.functional.interpolate(planes, size, mode=mode, antialias=antialias and mode.startswith("bi"))
    return resized[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("size", [(1, 1), (6, 7), (7, 20), (45, 4)])
def test_crop_or_pad_and_center_crop_differ_only_in_where_an_odd_pixel_goes(rng, size):
    images = assorted(rng, 30)
    for step, cut in (CropOrPad(*size), lambda spare: spare // 2), (CenterCrop(size), lambda spare: round(spare / 2)):
        for image, found in zip(images, through(images, step), strict=True):
            lack = np.maximum(np.subtract(size, image.shape[:2]), 0)
            padded = np.pad(image, [*((n // 2, n - n // 2) for n in lack), (0, 0)])
            top, left = (cut(have - want) for have, want in zip(padded.shape, size, strict=False))
            same(found, padded[top : top + size[0], left : left + size[1]])


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_normalize_flip_and_layout_equal_numpy(rng, channels):
    images = assorted(rng, channels=channels)
    mean, std = rng.uniform(1, 200, (2, channels)).astype(np.float32)
    for image, found in zip(images, through(images, RandomFlip(1), Normalize(mean, std), layout="CHW"), strict=True):
        same(found, ((image[:, ::-1] - mean) / std).transpose(2, 0, 1))


def test_padding_is_zero_in_the_units_at_its_place_in_the_chain():
    image = np.full((1, 1, 1), 30, np.uint8)
    assert through([image], Normalize(10, 5), CropOrPad(1, 2))[0].ravel().tolist() == [4, 0]
    assert through([image], CropOrPad(1, 2), Normalize(10, 5))[0].ravel().tolist() == [4, -2]


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest", "nearest-exact"])
def test_resize_equals_torch(rng, mode, antialias):
    images = [image for channels in (1, 3, 4, 6) for image in assorted(rng, 7, channels)]
    for size in (2, 2), (5, 13), (50, 31):
        step = Resize(size, mode, antialias=antialias)
        floats = through([image.astype(np.float32) for image in images], step)
        for image, rounded, exact in zip(images, through(images, step), floats, strict=True):
            expected = interpolated(image, size, mode, antialias)
            np.testing.assert_allclose(exact, expected, atol=1e-3)
            assert rounded.dtype == np.uint8
            assert np.abs(rounded - expected.clip(0, 255)).max() < 0.501


def test_antialiased_resize_is_within_one_level_of_pillow(rng):
    image = noise(rng, 120, 161)
    for size in (1, 1), (37, 50):
        expected = np.asarray(Image.fromarray(image).resize(size[::-1], Image.BILINEAR))
        assert np.abs(through([image], Resize(size))[0].astype(int) - expected).max() <= 1


def test_nearest_keeps_large_labels_exact():
    labels = np.array([[2**31 - 1, -(2**31)], [2**24 + 1, 7]], np.int32)
    same(through([labels], Resize(4, "nearest"))[0], labels.repeat(2, 0).repeat(2, 1)[..., None])


def test_one_number_resizes_the_shorter_side(rng):
    images = [noise(rng, *size) for size in [(375, 500), (500, 333), (7, 7), (10, 300)]]
    assert [image.shape[:2] for image in through(images, Resize(32))] == [(32, 42), (48, 32), (32, 32), (32, 960)]
    limited = through(images, Resize(32, max_size=45))
    assert [image.shape[:2] for image in limited] == [(32, 42), (45, 30), (32, 32), (1, 45)]


def test_interpolation_takes_the_constants_of_torchvision_and_pillow():
    modes = enum.Enum("InterpolationMode", {"BICUBIC": "bicubic"})
    assert Resize(8, modes.BICUBIC) == Resize(8, Image.Resampling.BICUBIC) == Resize(8, "bicubic")


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_random_crop_pads_as_numpy_does(rng, mode):
    for image in assorted(rng, 6):
        expected = np.pad(
            image, [(2, 11), (1, 3), (0, 0)], mode, **{"constant_values": 9} if mode == "constant" else {}
        )
        same(through([image], RandomCrop(expected.shape[:2], (1, 2, 3, 11), fill=9, padding_mode=mode))[0], expected)


def test_random_crop_takes_every_place_equally_often():
    image = coordinates(6, 9)
    crops = batch_of(image, 2400, RandomCrop((4, 6)))
    counts = Counter(map(tuple, crops[:, 0, 0, :2].tolist()))
    assert counts.keys() == {(top, left) for top in range(3) for left in range(4)}
    assert 150 < min(counts.values()) <= max(counts.values()) < 250
    top, left = crops[0, 0, 0, :2]
    same(crops[0], image[top : top + 4, left : left + 6])


def test_random_crop_refuses_a_small_image_unless_asked_to_pad():
    with pytest.raises(fl.DataError, match=r"row 0.*\(2, 5, 3\).*pad_if_needed"):
        batch_of(coordinates(2, 5), 1, RandomCrop(4))
    crops = batch_of(coordinates(2, 5), 50, RandomCrop(4, pad_if_needed=True, fill=(7, 8, 9)))
    assert {tuple(rows) for rows in crops[:, :, 0, 2].tolist()} == {(9, 9, 1, 1), (9, 1, 1, 9), (1, 1, 9, 9)}


def test_flip_has_its_chance_and_is_independent_of_other_steps():
    flipped = batch_of(coordinates(1, 2), 2000, RandomFlip(0.2))[:, 0, 0, 1]
    assert 0.17 < flipped.mean() < 0.23
    twice = batch_of(coordinates(1, 2), 2000, RandomFlip(), RandomFlip())[:, 0, 0, 1]
    assert 0.45 < twice.mean() < 0.55


def test_random_resized_crop_spans_its_scales_ratios_and_places():
    crops = batch_of(coordinates(60, 60), 500, RandomResizedCrop(64, (0.1, 0.4), (0.5, 2), "nearest")).astype(int)
    first, last = crops[:, 0, 0, :2], crops[:, -1, -1, :2]
    height, width = (last - first + 1).T
    assert np.quantile(height * width / 3600, [0, 0.5, 1]) == pytest.approx([0.1, 0.25, 0.4], abs=0.025)
    assert np.quantile(np.log2(width / height), [0, 0.5, 1]) == pytest.approx([-1, 0, 1], abs=0.12)
    assert (first.min(0).tolist(), last.max(0).tolist()) == ([0, 0], [59, 59])


def test_random_resized_crop_falls_back_to_the_middle(rng):
    strip = noise(rng, 6, 200)
    for image, middle in (strip, strip[:, 96:104]), (strip.swapaxes(0, 1), strip.swapaxes(0, 1)[96:104]):
        same(through([image], RandomResizedCrop(5, scale=(0.9, 1)))[0], through([middle], Resize((5, 5)))[0])


def test_any_chain_equals_its_steps_one_by_one_and_each_image_alone(rng):
    def size():
        return tuple(rng.integers(1, 24, 2).tolist())

    makers = [
        lambda: CenterCrop(size()),
        lambda: CropOrPad(*size()),
        lambda: RandomFlip(1),
        lambda: Resize(size(), rng.choice(["nearest", "bilinear", "bicubic"]).item()),
        lambda: Resize(size()[0]),
        lambda: Normalize((100, 110, 120), 50),
    ]
    for _ in range(60):
        steps = [makers[number]() for number in rng.integers(0, len(makers), 4)]
        images = expected = assorted(rng, 5)
        for step in steps:
            expected = [through([image], step)[0] for image in expected]
        for found, wanted in zip(through(images, *steps, layout="CHW"), expected, strict=True):
            same(found, wanted.transpose(2, 0, 1))


@pytest.mark.parametrize(
    "step",
    [
        RandomCrop(9, 2, True, fill=5),
        RandomCrop(9, 3, True, padding_mode="reflect"),
        RandomResizedCrop(7),
        RandomFlip(),
    ],
)
def test_a_random_step_folded_into_a_chain_equals_it_alone(rng, step):
    images = assorted(rng, 20)
    for before in CropOrPad(12, 8), CenterCrop(1), Normalize(3, 2):
        apart = through(through(through(images, before), step), CropOrPad(10, 6))
        for found, wanted in zip(through(images, before, step, CropOrPad(10, 6)), apart, strict=True):
            same(found, wanted)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Resize(0), "size must be at least 1"),
        (lambda: Resize(2**40), "size must be at most"),
        (lambda: Resize(22.4), "size must be an integer"),
        (lambda: Resize((1, 2, 3)), "size must be one integer, or 2"),
        (lambda: Resize((8, 8), max_size=9), "max_size needs one number"),
        (lambda: Resize(8, "lanczos"), "interpolation must be"),
        (lambda: CropOrPad(4, -1), "width must be at least 1"),
        (lambda: RandomCrop(4, padding=(1, 2, 3)), "padding must be"),
        (lambda: RandomCrop(4, padding_mode="wrap"), "padding_mode must be"),
        (lambda: RandomResizedCrop(4, scale=(1, 0.5)), "scale must be"),
        (lambda: RandomResizedCrop(4, ratio=(0, 1)), "ratio must be"),
        (lambda: RandomFlip(1.5), "p must be"),
        (lambda: Normalize(0, 0), "std must be above zero"),
        (lambda: Normalize("118", 85), "mean must be"),
        (lambda: Normalize(float("nan"), 85), "mean must be finite"),
        (lambda: Normalize((1, 2), (1, 2, 3)), "mean has 2 values"),
        (lambda: Decode("BGR"), "mode must be"),
        (lambda: DecodeRaw(12), "shape must be"),
        (lambda: DecodeRaw((2, 2), "float16"), "dtype must be"),
        (lambda: Pipeline(Decode()), "column must be the name"),
        (lambda: Pipeline("image", Decode), "takes the steps of feedline.image"),
        (lambda: Pipeline("image", Resize(4), Decode()), "Decode must be the first"),
        (lambda: Pipeline("image", layout="NCHW"), "layout must be"),
    ],
)
def test_a_wrong_argument_fails_where_it_is_given(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    ("dtype", "layout"), [("uint8", "HWC"), ("uint8", "CHW"), ("int16", "HWC"), ("float64", "HWC")]
)
def test_a_batch_too_large_for_the_cache_has_the_same_values(dtype, layout):
    images = np.random.default_rng(0).integers(-999, 999, (20, 190, 181, 3)).astype(dtype)
    mean, std = np.float32([1, 20, 100]), np.float32([3, 57, 85])
    steps = Normalize(mean, std), CenterCrop((200, 187)), RandomFlip(1)
    found = fl.as_dataset({"image": images}).map(Pipeline("image", *steps, layout=layout)).take(range(20))["image"]
    expected = np.pad((images.astype(np.float32) - mean) / std, [(0, 0), (5, 5), (3, 3), (0, 0)])[:, :, ::-1]
    assert found.nbytes > UNCACHED_BYTES
    assert np.array_equal(found, expected.transpose(0, 3, 1, 2) if layout == "CHW" else expected)
