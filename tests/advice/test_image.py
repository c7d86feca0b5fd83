"""Each way out that an error or a warning of feedline.image gives is followed here, and gives the right pixels."""

import io

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.image import Decode, DecodeRaw, Normalize, Pipeline, RandomCrop, Resize, decode, moves, show
from tests.image.pictures import encode, photo, same, through

pytestmark = pytest.mark.filterwarnings("error:RandomCrop")  # advice that was followed leaves no warning

PHOTO = photo(8, 12)
PNG = encode(PHOTO, "PNG")


def rows(*images):
    return fl.as_dataset({"image": list(images)})


def images(ds, *steps):
    return [row["image"] for row in ds.map(Pipeline("image", *steps))]


def only(ds, *steps):
    (image,) = images(ds, *steps)
    return image


@pytest.mark.parametrize(
    ("option", "mode"), [({"fill": 9}, {"constant_values": 9}), ({"padding_mode": "edge"}, {"mode": "edge"})]
)
def test_options_of_padding_with_no_padding(option, mode):
    with pytest.warns(UserWarning, match="ignores fill and padding_mode.*Give padding or pad_if_needed"):
        crop = RandomCrop((8, 12), **option)
    same(only(rows(PHOTO), crop), PHOTO)
    padded = np.pad(PHOTO, ((1, 1), (1, 1), (0, 0)), **mode)
    same(only(rows(PHOTO), RandomCrop((10, 14), padding=1, **option)), padded)
    taller = only(rows(PHOTO), RandomCrop((9, 12), pad_if_needed=True, **option))
    assert any(np.array_equal(taller, padded[top : top + 9, 1:-1]) for top in (0, 1))


def test_a_fill_for_padding_that_is_not_constant():
    with pytest.warns(UserWarning, match="ignores fill with padding_mode.*Remove one of the two"):
        both = RandomCrop((10, 14), 1, fill=9, padding_mode="edge")
    margins = (1, 1), (1, 1), (0, 0)
    for crop in both, RandomCrop((10, 14), 1, padding_mode="edge"):
        same(only(rows(PHOTO), crop), np.pad(PHOTO, margins, "edge"))
    same(only(rows(PHOTO), RandomCrop((10, 14), 1, fill=9)), np.pad(PHOTO, margins, constant_values=9))


def test_a_crop_that_is_larger_than_the_image():
    with pytest.raises(fl.DataError, match="Resize it first, or give pad_if_needed=True"):
        only(rows(PHOTO), RandomCrop((16, 24)))
    same(only(rows(PHOTO), Resize(16, "nearest"), RandomCrop((16, 24))), PHOTO.repeat(2, 0).repeat(2, 1))
    padded = only(rows(PHOTO), RandomCrop((16, 24), pad_if_needed=True))
    assert (padded.shape, padded.sum()) == ((16, 24, 3), PHOTO.sum())


def test_values_for_other_channels():
    with pytest.raises(ValueError, match="Give each one, or one a channel"):
        Normalize((1, 2), (1, 2, 4))
    with pytest.raises(ValueError, match="Give it one value, or one for each channel"):
        only(rows(PHOTO), Normalize((1, 2), 2))
    for mean in 1, (1, 2, 3):
        same(only(rows(PHOTO), Normalize(mean, 2)), (PHOTO - np.float32(mean)) / 2)


def test_a_result_over_the_limit(monkeypatch):
    monkeypatch.setattr(moves, "MAX_PIXELS", 100)
    with pytest.raises(fl.DataError, match="Choose a smaller size"):
        only(rows(PHOTO), Resize(16, "nearest"))
    same(only(rows(PHOTO), Resize(4, "nearest")), PHOTO[::2, ::2])


def test_a_function_for_a_step():
    with pytest.raises(TypeError, match="or map or random_map before or after the Pipeline"):
        Pipeline("image", np.flipud)
    flipped = rows(PHOTO).map(lambda row: {"image": np.flipud(row["image"])})
    same(only(flipped, Normalize(0, 1)), PHOTO[::-1].astype(np.float32))


@pytest.mark.parametrize("dtype", [bool, np.float16])
@pytest.mark.parametrize("heights", [(8, 8), (8, 4)], ids=["one size", "two sizes"])
def test_pixels_of_another_type(dtype, heights):
    given = [PHOTO[:height].astype(dtype) for height in heights]
    with pytest.raises((ValueError, fl.DataError), match="Cast the column first"):
        images(rows(*given))
    for image, expected in zip(images(rows(*given).cast({"image": "float32"})), given, strict=True):
        same(image, expected.astype(np.float32))


def test_pixels_of_two_types():
    given = [PHOTO, PHOTO.astype(np.float32)]
    with pytest.raises(fl.DataError, match="Give them one type in a map"):
        through(given)
    ds = fl.as_dataset({"n": [0, 1]}).map(lambda row: {"image": given[row["n"]]})
    for image in images(ds.map(lambda row: {"image": row["image"].astype(np.uint8)})):
        same(image, PHOTO)


def test_an_image_with_no_pixels():
    ds = rows(PHOTO[:0], PHOTO)
    with pytest.raises(fl.DataError, match="Leave it out"):
        images(ds)
    same(only(ds.filter(lambda row: row["image"].size)), PHOTO)


def test_bare_pixels():
    ds = rows(PHOTO.tobytes())
    with pytest.raises(fl.DataError, match=r"bare pixels with DecodeRaw\(shape\)"):
        only(ds)
    with pytest.raises(fl.DataError, match="Check the shape and the dtype"):
        only(ds, DecodeRaw((8, 12)))
    same(only(ds, DecodeRaw((8, 12, 3))), PHOTO)


class TestDecode:
    def test_a_file_with_another_first_step(self):
        with pytest.raises(fl.DataError, match=r"begin the Pipeline with Decode\(\)"):
            only(rows(PNG))
        with pytest.raises(fl.DataError, match=r"a PNG file: use Decode\(\)"):
            only(rows(PNG), DecodeRaw((8, 12, 3)))
        with pytest.raises(ValueError, match="must be the first step"):
            only(rows(PNG), Resize(8), Decode())
        same(only(rows(PNG), Decode(), Resize(8)), PHOTO)

    def test_pixels(self):
        with pytest.raises(fl.DataError, match=r"use DecodeRaw\(shape\)"):
            only(rows(PHOTO.tobytes()), Decode())
        with pytest.raises(ValueError, match="leave Decode out"):
            only(rows(PHOTO), Decode())
        same(only(rows(PHOTO.tobytes()), DecodeRaw(PHOTO.shape)), PHOTO)
        same(only(rows(PHOTO)), PHOTO)

    def test_a_path_in_bytes(self, tmp_path, monkeypatch):
        (tmp_path / "a.png").write_bytes(PNG)
        with pytest.raises(fl.DataError, match="cast the column to str"):
            only(rows(b"a.png"), Decode())
        paths = rows(b"a.png").cast({"image": str})
        with pytest.raises(fl.DataError, match="relative to the working folder"):
            only(paths, Decode())
        monkeypatch.chdir(tmp_path)
        same(only(paths, Decode()), PHOTO)

    @pytest.mark.parametrize(
        "bad",
        [None, b"", PNG[:10], PNG[:60], encode(photo())[:-200], b"\0no image"],
        ids=["missing", "empty", "cut header", "cut PNG", "cut JPEG", "unknown"],
    )
    def test_an_image_to_leave_out(self, bad):
        ds = rows(bad, PNG).map(Pipeline("image", Decode()))
        with pytest.raises(fl.DataError, match='on_error="skip"'):
            list(fl.DataLoader(ds, 2))
        with pytest.warns(UserWarning, match="(?i)skip"):
            (batch,) = fl.DataLoader(ds, 2, on_error="skip")
        same(batch["image"], PHOTO[None])

    def test_a_missing_image_to_filter(self):
        with pytest.raises(fl.DataError, match="Leave such rows out with filter"):
            images(rows(None, PNG), Decode())
        same(only(rows(None, PNG).filter(lambda row: row["image"] is not None), Decode()), PHOTO)

    def test_an_image_over_the_limit(self, monkeypatch):
        monkeypatch.setattr(decode, "MAX_PIXELS", 50)
        with pytest.raises(fl.DataError, match="cut it into tiles"):
            only(rows(PNG), Decode())
        same(np.vstack(images(rows(*(encode(tile, "PNG") for tile in np.split(PHOTO, 2))), Decode())), PHOTO)

    def test_measurements(self):
        depths = PHOTO[..., 0].astype(np.float32) / 7
        ds = rows(encode(depths, "TIFF"))
        with pytest.raises(fl.DataError, match=r"Read it into an array in a map, .* without Decode"):
            only(ds, Decode())
        same(only(ds.map(lambda row: {"image": np.asarray(Image.open(io.BytesIO(row["image"])))})), depths[..., None])

    def test_showing(self, tmp_path):
        ds, path = rows(encode(np.full((8, 8, 3), (255, 0, 0), np.uint8), "PNG")), tmp_path / "grid.png"
        with pytest.raises(TypeError, match=r"with Pipeline\(column, Decode\(\)\)"):
            show(ds.take([0])["image"], path=path)
        batch = ds.map(Pipeline("image", Decode())).take([0])
        with pytest.raises(TypeError, match=r'such as batch\["image"\]'):
            show(batch, path=path)
        with pytest.raises(ValueError, match="Give a label for each image"):
            show(batch["image"], ["red", "green"], path)
        show(batch["image"], ["red"], path)
        with Image.open(path) as grid:
            assert grid.getpixel((grid.width // 2, grid.height // 2))[:3] == (255, 0, 0)


def test_a_step_outside_a_pipeline():
    for step in Decode(), Resize(4):
        with pytest.raises(TypeError, match=rf'map\(Pipeline\("image", {type(step).__name__}\('):
            rows(PNG).map(step)
    same(only(rows(PNG), Decode()), PHOTO)
