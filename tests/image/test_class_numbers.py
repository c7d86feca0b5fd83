import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedline as fl
from feedline.image import Decode, Pipeline
from tests.image.pictures import encode, photo, same, through

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLASSES = np.array([[0, 1, 2, 255], [3, 3, 0, 7]], np.uint8)


def painted(numbers):
    mask = Image.fromarray(numbers).convert("P")
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return mask


def shallow_png(bits, row):
    """One row of grey in fewer than 8 bits, which Pillow cannot write."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    head = b"IHDR" + struct.pack(">IIBBBBB", 8 * len(row) // bits, 1, bits, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(head) + chunk(b"IDAT" + zlib.compress(b"\0" + row)) + chunk(b"IEND")


FILES = {
    "palette": (encode(painted(CLASSES), "PNG"), CLASSES),
    "palette with transparency": (encode(painted(CLASSES), "PNG", transparency=0), CLASSES),
    "palette in 2 bits": (encode(painted(CLASSES % 4), "PNG", bits=2), CLASSES % 4),
    "palette in a TIFF": (encode(painted(CLASSES), "TIFF"), CLASSES),
    "palette in a BMP": (encode(painted(CLASSES), "BMP"), CLASSES),
    "palette in a GIF": (encode(painted(CLASSES), "GIF", optimize=False), CLASSES),
    "palette in memory": (painted(CLASSES), CLASSES),
    "grey": (encode(CLASSES, "PNG"), CLASSES),
    "grey JPEG": (encode(np.full((2, 4), 7, np.uint8), quality=100), np.full((2, 4), 7, np.uint8)),
    "1 bit": (encode(CLASSES > 2, "PNG"), (CLASSES > 2).astype(np.uint8)),
    "2 bits": (shallow_png(2, b"\x1b"), np.uint8([[0, 1, 2, 3]])),
    "4 bits": (shallow_png(4, b"\x1f"), np.uint8([[1, 15]])),
    "PGM up to 20": (b"P5 3 1 20 \x00\x07\x14", np.uint8([[0, 7, 20]])),
    "PGM up to 1000": (b"P2 3 1 1000 0 7 999 ", np.uint16([[0, 7, 999]])),
    "16 bits": (encode(CLASSES * np.uint16(200), "PNG"), CLASSES * np.uint16(200)),
    "16 bits, big-endian": (encode(CLASSES.astype(">u2"), "TIFF"), CLASSES.astype(np.uint16)),
    "32 bits": (encode(CLASSES * np.int32(-999), "TIFF"), CLASSES * np.int32(-999)),
}


@pytest.mark.parametrize("name", FILES)
def test_a_mask_gives_the_numbers_that_it_stores(name):
    file, numbers = FILES[name]
    same(through([file], Decode("P"))[0], numbers[..., None])


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_mask_is_upright_and_its_turn_is_known(format):
    files, expected = [], []
    for turn in range(1, 9):
        mask = painted(CLASSES)
        mask.getexif()[0x0112] = turn
        files.append(encode(mask, format, exif=mask.getexif(), compression="tiff_lzw"))
        expected.append(np.asarray(ImageOps.exif_transpose(mask))[..., None])
    for ours, theirs in zip(through(files, Decode("P")), expected, strict=True):
        same(ours, theirs)
    assert Decode()._open(files, None).turns.tolist() == list(range(1, 9))


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("other", ["grey", "16 bits"])
def test_a_mask_in_colour_is_refused_by_its_row(format, other):
    masks = fl.as_dataset({"mask": [FILES[other][0], encode(photo(2, 4), format)]})
    with pytest.raises(fl.DataError, match=r'row 1, column "mask": expected one class number.*mode RGB'):
        masks.map(Pipeline("mask", Decode("P"))).column("mask")


def test_masks_of_two_depths_are_not_given_one_type_in_silence():
    with pytest.raises(fl.DataError, match="files of uint16 beside files of uint8"):
        through([FILES["grey"][0], FILES["16 bits"][0]], Decode("P"))


@pytest.mark.parametrize("mask", [painted(CLASSES), Image.fromarray(CLASSES.astype(np.uint16))], ids=["P", "I;16"])
def test_losing_the_classes_warns_and_keeps_its_result(mask):
    file = encode(mask, "PNG")
    with pytest.warns(UserWarning, match=r'use Decode\("P"\)'):
        (grey,) = through([file], Decode("L"))
    same(grey[..., 0], np.asarray(mask.convert("L")) if mask.mode == "P" else 0 * CLASSES)
    assert through([file], Decode("P"))[0][..., 0].tolist() == CLASSES.tolist()


def test_pictures_and_palettes_that_lose_nothing_do_not_warn():
    picture, greys = Image.fromarray(photo()).quantize(), Image.fromarray(CLASSES).convert("P")
    same(through([encode(picture, "PNG"), encode(greys, "PNG")], Decode("L"))[1][..., 0], CLASSES)
