"""The ways out for colour steps, views and mixing are followed here."""

import numpy as np
import pytest

import feedline as fl
from feedline.image import (
    Apply,
    ColorJitter,
    Decode,
    MixUpCutMix,
    Normalize,
    Pipeline,
    RandomChoice,
    RandomErasing,
    RandomSolarize,
    Resize,
    Views,
)
from tests.advice.advised import advised
from tests.image.pictures import encode, photo, same, through

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PHOTO = photo(10, 12)


def test_figures_for_pixels_from_0_to_1():
    with advised(ValueError, "RandomSolarize(128)"):
        RandomSolarize(0.5)
    same(through([PHOTO], RandomSolarize(128, 1))[0], np.where(PHOTO / 255 >= 0.5, 255 - PHOTO, PHOTO))
    rows = fl.as_dataset({"image": PHOTO[None]})
    with pytest.warns(UserWarning, match=r"Normalize\(\[127.5, 102, 51\], \[63.75\]\)"):
        doubtful = rows.map(Pipeline("image", Normalize((0.5, 0.4, 0.2), 0.25)))
    assert doubtful[0]["image"] == pytest.approx((PHOTO - [0.5, 0.4, 0.2]) / 0.25, abs=1e-3)  # with no second warning
    (meant,) = through([PHOTO], Normalize([127.5, 102, 51], [63.75]))
    for image, steps in (PHOTO / 255, []), (PHOTO, [Normalize(0, 255)]):
        assert through([image], *steps, Normalize((0.5, 0.4, 0.2), 0.25))[0] == pytest.approx(meant, abs=1e-5)


def test_pixels_that_a_colour_step_cannot_take():
    darker, floats = ColorJitter((0.5, 0.5)), PHOTO.astype(np.float32)
    with advised(fl.DataError, "Scale them to uint8 first, or change their colours with Apply"):
        through([floats], darker)
    same(through([floats], Apply(lambda image, rng: image.astype(np.uint8)), darker)[0], PHOTO // 2)
    with advised(fl.DataError, 'Decode(mode="RGB")'):
        through([encode(PHOTO, "PNG")], Decode("RGBA"), darker)
    same(through([encode(PHOTO, "PNG")], Decode(mode="RGB"), darker)[0], PHOTO // 2)


def test_noise_on_whole_numbers():
    with advised(fl.DataError, "Put RandomErasing after Normalize"):
        through([PHOTO], RandomErasing(1, value="random"))
    assert (through([PHOTO], Normalize(0, 1), RandomErasing(1, value="random"))[0] % 1).any()


def test_views_of_several_sizes():
    either = RandomChoice([Resize(4), Resize(5)])
    rows = fl.as_dataset({"image": PHOTO[None]})
    with advised(fl.DataError, "the 9 views of an image need one size", "Resize((224, 224))"):
        rows.map(Pipeline("image", Views(near=(9, [either]))))[0]
    assert rows.map(Pipeline("image", Views(near=(9, [either, Resize((6, 6))]))))[0]["near"].shape == (9, 6, 6, 3)


def test_batches_that_cannot_be_mixed():
    def mixed(rows, *steps, **layout):
        mix = MixUpCutMix("image", "label", num_classes=2, **layout)
        return next(iter(fl.DataLoader(rows.map(Pipeline("image", *steps)), 2, batch_fn=mix, num_workers=0)))

    rows = fl.as_dataset({"image": np.stack([PHOTO] * 2), "label": ["ant", "bee"]})
    with advised(fl.DataError, "End their Pipeline with Normalize"):
        mixed(rows, layout="HWC")
    with advised(fl.DataError, "with encode_labels"):
        mixed(rows, Normalize(1, 2), layout="HWC")
    with advised(fl.DataError, "Give it and the Pipeline the same layout"):
        mixed(rows.encode_labels("label"), Normalize(1, 2))
    assert mixed(rows.encode_labels("label"), Normalize(1, 2), layout="HWC")["label"].shape == (2, 2)
