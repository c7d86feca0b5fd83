"""Our decoder of windows must give libjpeg's pixels, or leave the file to it."""

import os
import subprocess
import sys
from itertools import count, product

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.image import CenterCrop, CropOrPad, Decode, Pipeline, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from feedline.image.jpeg import decode_window
from tests.image.pictures import encode, noise, photo, same, through

simplejpeg = pytest.importorskip("simplejpeg")
encoded = pytest.importorskip("feedline.image.encoded")


def any_window(rng, height, width):
    (top, bottom), (left, right) = (sorted(rng.integers(0, side + 1, 2).tolist()) for side in (height, width))
    return top, left, bottom, right


def is_taken(data, rng):
    """Whether we decode the file. If so, the whole and some windows must equal libjpeg's."""
    height, width, _, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    for window in (0, 0, height, width), *(any_window(rng, height, width) for _ in range(4)):
        out, part = noise(rng, height, width), np.s_[window[0] : window[2], window[1] : window[3]]
        if not decode_window(data, window, out):
            return False
        same(out[part], simplejpeg.decode_jpeg(data, strict=False)[part])
    return True


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_blocks": 2}, {"restart_marker_rows": 1}])
def test_windows_equal_libjpeg_at_any_size_and_quality(subsampling, options):
    rng = np.random.default_rng(0)
    for height, width in product((1, 2, 8, 15, 16, 17, 50), (5, 6, 16, 31, 33, 150)):
        image = [noise(rng, height, width), noise(rng, height, width) // 128 * 255, photo(height, width)]
        quality = int(rng.choice([3, 30, 75, 90, 100]))
        assert is_taken(encode(image[rng.integers(3)], quality=quality, subsampling=subsampling, **options), rng)


def test_real_photos_equal_libjpeg(shared):
    paths = sorted((shared / "images/hymenoptera").glob("*/*.jpg"))
    assert paths
    assert all(is_taken(path.read_bytes(), np.random.default_rng(0)) for path in paths)


@pytest.mark.parametrize(
    "data",
    [
        encode(photo(), progressive=True),
        encode(photo(), keep_rgb=True),
        encode(photo(), qtables=[[300] * 64]),
        encode(photo(9, 4)),
        encode(Image.fromarray(photo()).convert("L")),
        simplejpeg.encode_jpeg(photo(), colorsubsampling="411"),
        simplejpeg.encode_jpeg(photo(), colorsubsampling="440"),
    ],
    ids=["progressive", "RGB", "16-bit steps", "narrow", "grey", "4:1:1", "4:4:0"],
)
def test_unusual_files_are_left_to_libjpeg(data):
    assert not is_taken(data, np.random.default_rng(0))
    same(through([data], Decode())[0], simplejpeg.decode_jpeg(data))


@pytest.mark.parametrize(
    "steps",
    [
        (RandomResizedCrop(20), RandomFlip()),
        (RandomFlip(), RandomCrop(24)),
        (RandomFlip(), RandomCrop(30, padding=60), Resize(9)),
        (CropOrPad(20, 200), RandomFlip(), CenterCrop((7, 30))),
        (RandomCrop(40), RandomCrop(50, padding=9, padding_mode="reflect")),
        (RandomCrop(30, padding=9, padding_mode="edge"),),
    ],
    ids=repr,
)
def test_steps_see_the_same_pixels_as_after_a_whole_decode(steps, monkeypatch):
    monkeypatch.setattr(encoded, "WORTH_SKIPPING", 0)
    monkeypatch.setattr(encoded, "FIRST_CROPS", 0)
    rng = np.random.default_rng(0)
    files = [encode(noise(rng, *rng.integers(40, 120, 2))) for _ in range(40)]
    whole = [simplejpeg.decode_jpeg(data) for data in files]
    same(np.stack(through(files, Decode(), *steps)), np.stack(through(whole, *steps)))


def test_a_crop_spares_libjpeg_but_finds_damage_below_it(monkeypatch):
    monkeypatch.setattr(encoded, "FIRST_CROPS", 0)
    data = encode(photo(300, 300))
    with pytest.raises(fl.DataError, match="damaged or cut short"):
        through([data[:-200] + data[-100:]], Decode(), CenterCrop(16))
    expected = simplejpeg.decode_jpeg(data)[142:158, 142:158]
    monkeypatch.delattr(simplejpeg, "decode_jpeg")
    same(through([data], Decode(), CenterCrop(16))[0], expected)


def fuzz(count):
    """Damage that libjpeg reports must be noticed, even where the window is far from it."""
    rng, taken = np.random.default_rng(0), 0
    options = {}, {"optimize": True, "subsampling": 0}, {"restart_marker_blocks": 1, "quality": 100}
    files = [encode(photo(40, 50) // 2 + noise(rng, 40, 50) // 4, **each) for each in options]
    for number in range(count):
        data = bytearray(files[number % len(files)])
        at = rng.integers(20, len(data))  # past the JFIF header, whose quirks are harmless
        data[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.bytes(rng.choice([0, 1, 1, 1, 9]))
        try:
            height, width, _, _ = simplejpeg.decode_jpeg_header(data, strict=False)
        except (ValueError, KeyError):
            continue
        if height * width < 10**5 and decode_window(data, (0, 0, 1, 1), np.empty((height, width, 3), np.uint8)):
            taken += is_taken(data, rng)
            simplejpeg.decode_jpeg(data, strict=True)
    assert count / 10 < taken < count * 0.9


@pytest.mark.slow
def test_damaged_files_are_never_misread_nor_read_out_of_bounds(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    program = "from tests.image.test_jpeg import fuzz; fuzz(3000)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | checked, check=True)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_an_eighth_of_the_size_has_exactly_the_pixels_of_libjpeg(subsampling):
    rng = np.random.default_rng(subsampling)
    for quality, restarts in (30, 0), (90, 3), (100, 0):
        height, width = rng.integers(64, 200, 2).tolist()
        image = photo(height, width) // 2 + rng.integers(0, 2, (height, width, 3), np.uint8) * 127
        data = encode(image, quality=quality, subsampling=subsampling, restart_marker_blocks=restarts)
        expected = simplejpeg.decode_jpeg(data, min_height=1, min_width=1)
        assert expected.shape == (-(-height // 8), -(-width // 8), 3)
        for top, left, bottom, right in (0, 0, *expected.shape[:2]), (5, 5, 7, 8):
            out = np.zeros_like(expected)
            assert decode_window(data, (top, left, bottom, right), out, eighth=True)
            np.testing.assert_array_equal(out[top:bottom, left:right], expected[top:bottom, left:right])


def test_a_first_run_leaves_its_first_crops_to_libjpeg_and_the_pixels_are_the_same(monkeypatch):
    calls = []
    monkeypatch.setattr(encoded, "_was_compiled", lambda: False)
    monkeypatch.setattr(encoded, "_crops", count(encoded.FIRST_CROPS - 2))
    monkeypatch.setattr(encoded, "decode_window", lambda *given: calls.append(decode_window(*given)) or calls[-1])
    crops = fl.as_dataset({"image": [encode(photo(200, 200))] * 3}).map(Pipeline("image", Decode(), CenterCrop(50)))
    first, _, last = next(iter(fl.DataLoader(crops, 3, num_workers=0)))["image"]
    assert calls == [True]
    same(first, last)
