"""Masks that are decoded without opening them in Pillow give what Pillow gives."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.formats.images.plain_png import plain_png
from feedline.image import Decode
from tests.image.pictures import encode, noise, photo, same, through

NUMBERS = noise(np.random.default_rng(0), 300, 301)[..., 0]  # more than one chunk holds
GREY = encode(photo(9, 11)[..., 0], "PNG")  # smooth, so its rows are filtered


def test_grey_and_palette_files():
    palette = Image.fromarray(NUMBERS).convert("P")
    for file in GREY, encode(NUMBERS, "PNG"), encode(palette, "PNG", transparency=3, dpi=(72, 72)):
        assert plain_png(file)
        same(through([file], Decode("P"))[0][..., 0], np.asarray(Image.open(io.BytesIO(file))))


def test_a_file_that_is_cut_short_or_changed_is_left_to_pillow():
    for at in range(len(GREY)):
        assert not plain_png(GREY[:at])
        assert not plain_png(GREY[:at] + bytes([GREY[at] ^ 1]) + GREY[at + 1 :])


@pytest.mark.parametrize("content", [zlib.compress(bytes(12 * 9))[:-9], zlib.compress(b"\x09" * 12 * 9), b"no zlib"])
def test_sound_chunks_with_bad_pixels_are_a_bad_record(content):
    chunk = b"IDAT" + content
    file = GREY[:33] + struct.pack(">I", len(content)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + GREY[-12:]
    assert plain_png(file)
    with pytest.raises(fl.DataError, match=r"row 1.*damaged or cut short"):
        through([GREY, file], Decode("P"))
