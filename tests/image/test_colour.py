"""Colour steps, blur and erasing, beside plain NumPy. tests/comparison has them beside torchvision."""

import colorsys

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import feedline as fl
from feedline.image import (
    CenterCrop,
    ColorJitter,
    GaussianBlur,
    Normalize,
    Pipeline,
    RandAugment,
    RandomApply,
    RandomChoice,
    RandomErasing,
    RandomFlip,
    RandomGrayscale,
    RandomSolarize,
    TrivialAugmentWide,
    Views,
)
from tests.image.pictures import noise, photo, same, through

PHOTO = photo(21, 29)
GREY = np.floor(PHOTO @ [0.2989, 0.587, 0.114])[..., None]
COLOUR_STEPS = [ColorJitter(0.1), RandomGrayscale(0), RandomSolarize(128), RandAugment(), TrivialAugmentWide()]


def near(found, expected, levels=1):
    assert found.shape == expected.shape
    assert np.abs(found - np.asarray(expected, float)).max() <= levels


@pytest.mark.parametrize("factor", [0, 0.6, 1.7])
@pytest.mark.parametrize(("name", "towards"), [("brightness", 0), ("contrast", GREY.mean()), ("saturation", GREY)])
def test_a_jitter_blends_the_image_with_a_plainer_one(name, towards, factor):
    (found,) = through([PHOTO], ColorJitter(**{name: (factor, factor)}))
    near(found, np.floor(factor * PHOTO.astype(float) + (1 - factor) * towards).clip(0, 255))


@pytest.mark.parametrize("shift", [-0.5, -0.1, 0.3])
def test_hue_turns_the_colour_circle(shift):
    image = noise(np.random.default_rng(0), 9, 40)
    turned = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist()]
    expected = [colorsys.hsv_to_rgb((hue + shift) % 1, *rest) for hue, *rest in turned]
    near(through([image], ColorJitter(hue=(shift, shift)))[0], np.reshape(expected, image.shape))


def test_a_grey_image_has_no_hue_or_saturation_to_change():
    grey = PHOTO[..., :1]
    same(through([grey], ColorJitter(saturation=0.9, hue=0.5), RandomGrayscale(1))[0], grey)
    near(through([grey], ColorJitter(contrast=(0, 0)))[0], np.full(grey.shape, grey.mean()))


def test_grayscale_and_solarize_take_their_share_of_the_images():
    for step, changed in (RandomGrayscale(0.25), GREY.repeat(3, 2)), (RandomSolarize(99.5, 0.25), None):
        results = [image for image in through([PHOTO] * 400, step) if (image != PHOTO).any()]
        assert 70 < len(results) < 130
        near(results[0], np.where(PHOTO >= 100, 255 - PHOTO, PHOTO) if changed is None else changed)


@pytest.mark.parametrize("shape", [(21, 29, 3), (1, 1, 1), (2, 3, 5)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_blur_mirrors_the_image_beyond_its_edges(shape, dtype):
    image = noise(np.random.default_rng(0), *shape).astype(dtype)
    y, x = np.mgrid[-2:3, -4:5]
    weights = np.exp(-(y**2 + x**2) / (2 * 1.5**2))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, [(2, 2), (4, 4), (0, 0)], "reflect"), (5, 9), (0, 1)
    )
    (found,) = through([image], GaussianBlur((5, 9), 1.5))
    assert found.dtype == dtype
    near(found, (windows * weights).sum(axis=(3, 4)) / weights.sum(), 0.51 if dtype is np.uint8 else 0.001)


def test_a_policy_takes_each_of_its_operations():
    image = Image.fromarray(photo(40, 50) // 2 + 60)
    expected = {
        "none": image,
        "posterize": ImageOps.posterize(image, 6),
        "solarize": ImageOps.solarize(image, 128),
        "autocontrast": ImageOps.autocontrast(image),
        "equalize": ImageOps.equalize(image),
    }
    for sign in -1, 1:
        for kind in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color, ImageEnhance.Sharpness:
            expected[kind, sign] = kind(image).enhance(1 + sign * 0.45)
        expected["rotate", sign] = image.rotate(15 * sign)
        moves = (1, 0, 11 * sign, 0, 1, 0), (1, 0, 0, 0, 1, 9 * sign), (1, 0.15 * sign, 0, 0, 1, 0)
        for matrix in *moves, (1, 0, 0, 0.15 * sign, 1, 0):
            expected[matrix] = image.transform(image.size, Image.AFFINE, matrix)
    results = np.unique(through([np.asarray(image)] * 300, RandAugment(1, 15)), axis=0)
    assert len(results) == len(expected)
    for name, wanted in expected.items():
        assert (abs(results - np.asarray(wanted, float)) <= 2).mean(axis=(1, 2, 3)).max() > 0.97, name


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_erasing_overwrites_one_rectangle_in_the_units_of_its_place(layout):
    steps = RandomFlip(1), Normalize(100, 2), RandomErasing(1, (0.1, 0.3), value=(0.1, 0.2, 0.3))
    plain = (PHOTO[:, ::-1].astype(np.float32) - 100) / 2
    for found in through([PHOTO] * 20, *steps, layout=layout):
        found = np.moveaxis(found, 0, -1) if layout == "CHW" else found
        rows, columns = np.nonzero((found != plain).any(axis=2))
        patch = found[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert (patch == np.float32([0.1, 0.2, 0.3])).all()
        assert 0.08 < patch.size / found.size < 0.33


def test_erasing_is_the_same_in_the_last_write_and_before_other_steps():
    steps = Normalize(100, 2), RandomErasing(1, value="random")
    last = np.array(through([PHOTO] * 30, *steps, layout="CHW"))
    same(np.array(through([PHOTO] * 30, *steps, CenterCrop((19, 27)), layout="CHW")), last[..., 1:-1, 1:-1])
    drawn = last[last != np.moveaxis(PHOTO - 100.0, -1, 0) / 2]
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.05)


def test_no_step_changes_the_arrays_of_the_dataset():
    images = np.stack([PHOTO] * 8)
    for step in *COLOUR_STEPS, GaussianBlur(3), RandomErasing(1, inplace=True):
        list(fl.DataLoader(fl.as_dataset({"image": images}).map(Pipeline("image", step)), 8))
        through(list(images), step)
        assert (images == PHOTO).all()


@pytest.mark.parametrize("step", COLOUR_STEPS, ids=repr)
def test_a_colour_step_says_which_pixels_it_takes(step):
    name = type(step).__name__
    with pytest.raises(ValueError, match=f"{name} takes uint8 pixels.*float32"):
        fl.as_dataset({"image": PHOTO[None].astype(np.float32)}).map(Pipeline("image", step))
    with pytest.raises(fl.DataError, match=rf"row 1.*\(5, 6, 4\), but {name} takes one channel or three"):
        through([PHOTO, np.zeros((5, 6, 4), np.uint8)], RandomApply([step], 1e-9))
    normalize = Normalize(1, 2)
    for steps in (
        (normalize, step),
        (normalize, RandomApply([RandomChoice([RandomFlip(), [RandomFlip(), step]])])),
        (normalize, Views(a=[step])),
        (Views(a=[], b=[normalize]), step),
    ):
        with pytest.raises(ValueError, match=f"{name} works on levels from 0 to 255. Put it before Normalize"):
            Pipeline("image", *steps)
    Pipeline("image", Views(a=[normalize], b=[step]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ColorJitter(-0.1), "brightness must be one number of at least 0"),
        (lambda: ColorJitter(contrast=(2, 1)), "contrast must be two numbers of at least 0, the lesser first"),
        (lambda: ColorJitter(hue=0.6), "hue must be one number from 0 to 0.5"),
        (lambda: RandomGrayscale(2), "p must be one number from 0 to 1"),
        (lambda: RandomSolarize(0), "from 1 to 255"),
        (lambda: RandomSolarize(256), "from 1 to 255"),
        (lambda: GaussianBlur((3, 4)), "must be odd"),
        (lambda: GaussianBlur(3, (0, 1)), "sigma must be above zero"),
        (lambda: RandAugment(magnitude=31), "below num_magnitude_bins"),
        (lambda: TrivialAugmentWide(interpolation="bicubic"), '"nearest" or "bilinear"'),
        (lambda: RandomErasing(scale=(0, 2)), "from 0 to 1"),
        (lambda: RandomErasing(ratio=(0, 2)), "two positive numbers"),
        (lambda: RandomErasing(value="noise"), 'must be "random"'),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
