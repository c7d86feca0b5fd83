"""`Decode(reduce=True)` must give the picture that the full decode gives, in the same place."""

import numpy as np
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
    RandomApply,
    RandomCrop,
    RandomErasing,
    RandomFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomShortestSize,
    RandomVerticalFlip,
    Resize,
    ScaleJitter,
    Views,
)
from tests.image.pictures import distance, encode, photo, same, through

encoded = pytest.importorskip("feedline.image.encoded")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def waves(height, width):
    """Grey, and so steep that a shift of one pixel in the full image moves the values by 2 levels on average."""
    y, x = np.ogrid[:height, :width]
    return np.rint(128 + 60 * np.sin(y / 19) + 60 * np.sin(x / 19 + 1)).astype(np.uint8)[..., None].repeat(3, axis=2)


def turned(image, turn, **options):
    exif = Image.Exif()
    exif[0x0112] = turn
    return encode(image, exif=exif, quality=95, **options)


# Sizes that leave 1 and 3 pixels in the last blocks, where a turn or a flip would shift the picture the most.
FILES = [turned(waves(401, 523), turn, subsampling=turn % 3) for turn in range(1, 9)]


@pytest.fixture
def factors(monkeypatch):
    """By how much each file was made smaller."""
    seen, decode = [], encoded.decode
    monkeypatch.setattr(encoded, "decode", lambda *arguments: seen.append(arguments[-1]) or decode(*arguments))
    return seen


def rows_of(files, *steps, batch_size=None):
    rows = fl.as_dataset({"image": files}).map(Pipeline("image", *steps))
    return [row for batch in fl.DataLoader(rows, batch_size or 99, collate_fn=list, num_workers=0) for row in batch]


CHAINS = {
    "an eighth": ([Resize(40)], {8}),
    "a quarter, bicubic": ([Resize(60, "bicubic"), CenterCrop(45), RandomFlip()], {4}),
    "a half, plain": ([Resize((150, 101), antialias=False)], {2}),
    "random crops": ([RandomResizedCrop(36), RandomFlip(), RandomErasing(1)], {2, 4, 8}),
    "flips and crops first": ([RandomFlip(), RandomCrop(333), RandomFlip(), CenterCrop(322), Resize(40)], {8}),
    "some are padded": ([CropOrPad(450, 390), Resize(40)], {1, 8}),
    "upside down": ([RandomVerticalFlip(), RandomShortestSize([40, 90]), RandomRotation(30, "bilinear")], {4, 8}),
    "jitter": ([ScaleJitter((90, 90), (1, 1.1)), RandomCrop(80, pad_if_needed=True), RandomVerticalFlip()], {4}),
    "then a function": ([Resize(40), Apply(lambda image, rng: image[::-1]), Resize(20)], {8}),
    "views": ([RandomFlip(), RandomCrop(391), Views(a=[Resize(70)], b=(3, [RandomFlip(), Resize(20)]))], {4}),
    "views, resized after": ([Views(a=(2, [RandomCrop(335)]), b=[]), Resize((40, 40))], {8}),
    "views, resized before": ([Resize(90), Views(a=[CenterCrop(30)], b=(2, [RandomResizedCrop(9)]))], {4}),
}


@pytest.mark.parametrize("name", CHAINS)
def test_the_picture_stays_in_place_under_every_turn(name, factors):
    steps, expected = CHAINS[name]
    small = rows_of(FILES, Decode(reduce=True), *steps)
    assert set(factors) == expected
    for ours, whole in zip(small, rows_of(FILES, Decode(), *steps), strict=True):
        assert all(distance(ours[column], whole[column]) < 1.3 for column in whole)
    for ours, alone in zip(small, rows_of(FILES, Decode(reduce=True), *steps, batch_size=1), strict=True):
        for column in ours:
            same(ours[column], alone[column])


def test_masks_and_boxes_are_those_of_the_full_decode(factors):
    mask = waves(401, 523)[..., 0] // 40
    rows = fl.as_dataset([{"image": file, "mask": mask, "boxes": [[30.0, 50, 390, 301]]} for file in FILES])
    steps, targets = (RandomFlip(), RandomResizedCrop(24, (0.4, 1))), {"masks": "mask", "boxes": "boxes"}
    small, whole = (
        list(rows.map(Pipeline("image", Decode(reduce=reduce), *steps, **targets, annotated="stored")))
        for reduce in (True, False)
    )
    assert set(factors) == {1, 8}
    for ours, expected in zip(small, whole, strict=True):
        assert distance(ours["image"], expected["image"]) < 1.3
        for column in targets.values():
            same(ours[column], expected[column])


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("size", [20, 50])
def test_every_kind_of_file_gives_its_picture(mode, size, factors):
    image = Image.fromarray(photo(203, 301))
    clean = encode(image)
    jpegs = [clean, clean[:-2], encode(image, progressive=True), *(encode(image.convert(to)) for to in ("L", "CMYK"))]
    files = [*jpegs, encode(image, "PNG"), image, encode(photo(30, 900))]
    small = through(files, Decode(mode, reduce=True), Resize(size))
    assert factors == [200 // size // 4 * 4] * 5 + [1] * 3
    assert distance(small[0], small[1]) < 0.1
    for ours, whole in zip(small, through(files, Decode(mode), Resize(size)), strict=True):
        assert distance(ours, whole) < 3


def test_no_pixel_that_the_resize_keeps_is_lost(factors):
    file = encode(photo(256, 512))
    for size in (32, 64), (33, 64), (32, 65), (128, 8), (129, 8), (999, 999):
        through([file], Decode(reduce=True), Resize(size))
    assert factors == [8, 4, 4, 2, 1, 1]


@pytest.mark.parametrize("size", [40, 90])
def test_damage_is_still_found(size):
    with pytest.raises(fl.DataError, match=r"row 1.*damaged"):
        rows_of([FILES[0], FILES[0][:-900]], Decode(reduce=True), Resize(size))


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [Resize(40, "nearest")],
        [ColorJitter(0.4), Resize(40)],
        [Normalize(0, 255), Resize(40)],
        [RandomApply([Resize(80)]), Resize(40)],
        [RandomCrop(200, 9, padding_mode="edge"), Resize(40)],
        [Views(image=[Resize(40)], other=[CenterCrop(9)])],
        [Views(image=[Resize(40), Apply(lambda image, rng: image)])],
    ],
)
def test_steps_that_need_every_pixel_warn_and_get_them(steps, factors):
    with pytest.warns(UserWarning, match=r"decodes these images whole.*Put the resize first, or leave reduce out"):
        (ours,) = rows_of(FILES[:1], Decode(reduce=True), *steps)
    same(ours["image"], rows_of(FILES[:1], Decode(), *steps)[0]["image"])
    rows_of(FILES[:1], Decode(reduce=True), Resize(200), *steps)
    assert factors == [1, 1, 2]


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="would average the class numbers"):
        Decode("P", reduce=True)
    with pytest.raises(TypeError, match="reduce"):
        Decode(reduce=4)
