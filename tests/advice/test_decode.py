"""The ways out for masks and for channels-first pixels are followed here."""

import io

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.image import CenterCrop, Decode, Pipeline, RandomApply, RandomRotation, Resize
from tests.image.pictures import encode, photo, same, through

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("stacked", [True, False])
def test_pixels_that_look_channels_first(stacked):
    image = photo(10, 12)
    first = np.moveaxis(image, -1, 0)
    rows = fl.as_dataset({"image": first[None]}) if stacked else fl.as_dataset([0]).map(lambda _: {"image": first})
    crop = Pipeline("image", CenterCrop((3, 8)), layout="CHW")
    with pytest.warns(UserWarning, match=r"look channels-first.*np.moveaxis\(image, 0, -1\)"):
        same(rows.map(crop)[0]["image"], np.moveaxis(first[:, 1:9], -1, 0))
    moved = rows.map(lambda row: {"image": np.moveaxis(row["image"], 0, -1)})
    same(moved.map(crop)[0]["image"], first[:, 4:7, 2:10])


def test_masks_of_two_depths_or_in_colour():
    numbers = np.array([[0, 1, 2]], np.uint8)
    files = [encode(numbers, "PNG"), encode(numbers.astype(np.uint16), "PNG")]
    with pytest.raises(fl.DataError, match="read them into arrays of one type in a map"):
        through(files, Decode("P"))
    for mask in through([np.asarray(Image.open(io.BytesIO(file)), np.uint16) for file in files]):
        same(mask[..., 0], numbers.astype(np.uint16))
    coloured = Image.fromarray(numbers).convert("RGB")
    with pytest.raises(fl.DataError, match="save it as a palette or grey PNG"):
        through([encode(coloured, "PNG")], Decode("P"))
    same(through([encode(coloured.convert("L"), "PNG")], Decode("P"))[0][..., 0], numbers)


def test_steps_that_would_blend_class_numbers():
    file = encode(np.array([[0, 20]], np.uint8), "PNG")
    with pytest.warns(UserWarning, match='Resize blends .* Give it interpolation="nearest", or name the column in'):
        assert through([file], Decode("P"), Resize((1, 4)))[0].ravel().tolist() == [0, 5, 15, 20]
    with pytest.warns(UserWarning, match='RandomRotation blends neighbouring values by "bilinear"'):
        Pipeline("mask", Decode("P"), RandomApply([RandomRotation(5, "bilinear")]))
    assert through([file], Decode("P"), Resize((1, 4), "nearest"))[0].ravel().tolist() == [0, 0, 20, 20]
    rows = fl.as_dataset({"image": [file], "mask": [file]})
    assert rows.map(Pipeline("image", Decode(), Resize((1, 4)), masks="mask"))[0]["mask"].tolist() == [[0, 0, 20, 20]]


def test_sizes_that_are_floats():
    rows = fl.as_dataset({"image": photo()[None], "side": [8.0]})
    crop = Pipeline("image", CenterCrop(("side", "side")))
    with pytest.raises(fl.DataError, match="Make it one with cast, or in a map"):
        rows.map(crop)[0]
    assert rows.cast({"side": int}).map(crop)[0]["image"].shape == (8, 8, 3)
    assert rows.map(lambda row: row | {"side": int(row["side"])}).map(crop)[0]["image"].shape == (8, 8, 3)
