"""Intact images are read whatever else their files hold, and damaged ones stay errors."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.image import CenterCrop, Decode, Pipeline
from tests.image.pictures import distance, encode, noise, photo, same, through

simplejpeg = pytest.importorskip("simplejpeg")

PHOTO = photo(72, 88) // 2 + noise(np.random.default_rng(0), 72, 88) // 4
CODINGS = {
    "baseline": encode(PHOTO),
    "optimised": encode(PHOTO, optimize=True, subsampling=0),
    "restarts": encode(PHOTO, restart_marker_blocks=4),
    "progressive": encode(PHOTO, progressive=True),
    "progressive with restarts": encode(PHOTO, progressive=True, restart_marker_rows=1, quality=95),
    "grey": encode(Image.fromarray(PHOTO).convert("L")),
    "CMYK": encode(Image.fromarray(PHOTO).convert("CMYK")),
}
JPEG, PNG = CODINGS["baseline"], encode(PHOTO, "PNG")
each_coding = pytest.mark.parametrize("data", CODINGS.values(), ids=CODINGS)


def decoded(data):
    return through([data], Decode())[0]


def segment(marker, content):
    return struct.pack(">BBH", 255, marker, len(content) + 2) + content


def chunk(kind, body, error=0):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body) ^ error)


def skipped(files):
    rows = fl.as_dataset({"image": files}).map(Pipeline("image", Decode(), CenterCrop(1)))
    loader = fl.DataLoader(rows, 1, on_error="skip", num_workers=0)
    list(loader)
    return len(loader.skipped)


SPARE = bytes(range(1, 100))
QUIRKS = {
    "spare bytes at the end": lambda data: data[:-2] + SPARE + data[-2:],
    "text at the end": lambda data: data[:-2] + b"made by a camera, 2004" + data[-2:],
    "a marker in the spare bytes": lambda data: data[:-2] + SPARE + b"\xff\x53" + SPARE + data[-2:],
    "no end marker": lambda data: data[:-2],
    "stray bytes at the start": lambda data: data[:2] + b"abc" + data[2:],
    "a marker with no segment": lambda data: data.replace(b"\xff\xdb", b"\xff\x01abc\xff\xdb", 1),
    "bad EXIF": lambda data: data[:2] + segment(0xE1, b"Exif\0\0MM\0*\0\0\0\x08\xff\xff") + b"x" + data[2:],
    "bad ICC": lambda data: data[:2] + segment(0xE2, b"ICC_PROFILE\0\x07\x02junk") + data[2:],
    "short ICC": lambda data: data[:2] + segment(0xE2, b"ICC_PROFILE\0") + b"x" + data[2:],
    "bad MPO": lambda data: data[:2] + segment(0xE2, b"MPF\0junk") + b"x" + data[2:],
    "bad Photoshop": lambda data: data[:2] + segment(0xED, b"Photoshop 3.0\08BIM\x04") + b"x" + data[2:],
    "a thumbnail": lambda data: data[:2] + segment(0xE5, encode(photo(8, 8))) + b"x" + data[2:],
}


@each_coding
@pytest.mark.parametrize("quirk", QUIRKS.values(), ids=QUIRKS)
def test_a_jpeg_with_a_quirk_has_the_clean_files_pixels(data, quirk):
    assert distance(decoded(quirk(data)), decoded(data)) < 0.01


def test_spare_bytes_may_lie_before_a_restart_or_between_scans():
    for name, marker in ("restarts", b"\xff\xd2"), ("progressive", b"\xff\xc4"):
        before, _, after = CODINGS[name].rpartition(marker)
        assert distance(decoded(before + SPARE + marker + after), decoded(CODINGS[name])) < 0.01


def test_a_videos_frame_has_no_tables_and_a_phones_scan_no_band():
    frame = JPEG[: JPEG.index(b"\xff\xc4")] + JPEG[JPEG.index(b"\xff\xda") : -2] + SPARE + JPEG[-2:]
    for data in frame, JPEG.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"):
        assert data != JPEG
        assert distance(decoded(data), decoded(JPEG)) < 0.01
    with pytest.raises(fl.DataError, match="damaged"):
        decoded(frame[:900] + frame[600:].replace(SPARE, b""))


def test_a_crop_of_a_large_jpeg_with_spare_bytes_is_right():
    data = encode(photo(300, 300))
    same(*(through([each], Decode(), CenterCrop(16))[0] for each in (data, QUIRKS["spare bytes at the end"](data))))


def test_an_mpo_gives_its_first_picture():
    data = encode(PHOTO, "MPO", save_all=True, append_images=[Image.fromarray(255 - PHOTO)])
    same(decoded(data), decoded(JPEG))


def test_the_orientation_is_found_after_stray_bytes():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(PHOTO, exif=exif)
    assert distance(decoded(data.replace(b"\xff\xe1", b"abc\xff\xe1", 1)), decoded(data)) < 0.01


@pytest.mark.filterwarnings("ignore")
@each_coding
def test_random_spare_bytes_pass_and_damage_that_leaves_bytes_over_does_not(data):
    """Nearly always: a JPEG has no checksum, and either may look like the other by chance."""
    rng = np.random.default_rng(0)
    assert skipped([data[:-2] + rng.bytes(rng.integers(9, 400)) + data[-2:] for _ in range(100)]) <= 3
    damaged, last_scan = [], data.rindex(b"\xff\xda") + 20
    for at in rng.integers(last_scan + 60, len(data) - 10, 150).tolist():
        twice = data[:at] + data[at - int(rng.integers(20, 60)) :]
        try:
            simplejpeg.decode_jpeg(twice, strict=True)
        except ValueError as error:
            damaged += [twice] * bool(re.search("extraneous", str(error)))
    assert len(damaged) > 30
    assert skipped(damaged) >= 0.97 * len(damaged)


@pytest.mark.parametrize("coding", ["restarts", "progressive"])
def test_spare_bytes_may_repeat_themselves(coding):
    data = CODINGS[coding]
    assert not skipped([data[:-2] + SPARE[:size] * 2 + data[-2:] for size in range(4, 40)])


@each_coding
def test_a_harmless_quirk_does_not_hide_damage(data):
    data = QUIRKS["stray bytes at the start"](data)
    for broken in data[:-200] + data[-2:], data[:-200], data[:-400] + data[-200:]:
        with pytest.raises(fl.DataError, match="damaged or cut short"):
            decoded(broken)


def test_a_progressive_jpeg_that_is_cut_between_scans_is_damaged():
    data = CODINGS["progressive"]
    with pytest.raises(fl.DataError, match="damaged or cut short"):
        decoded(data[: data.rindex(b"\xff\xc4")])


CHUNKS = {
    "large zTXt": chunk(b"zTXt", b"XML\0\0" + zlib.compress(bytes(3 << 20))),
    "large iTXt": chunk(b"iTXt", b"XML\0\1\0\0\0" + zlib.compress(b"a" * (3 << 20))),
    "large iCCP": chunk(b"iCCP", b"icc\0\0" + zlib.compress(bytes(3 << 20))),
    "wrong checksum": chunk(b"iCCP", b"icc\0\0" + zlib.compress(b"a"), error=1),
    "EXIF with a wrong checksum": chunk(b"eXIf", b"II*\0", error=1),
    "short pHYs": chunk(b"pHYs", b"\0"),
}


@pytest.mark.parametrize("extra", CHUNKS.values(), ids=CHUNKS)
def test_a_pngs_metadata_does_not_matter_before_or_after_its_pixels(extra):
    for at in 33, len(PNG) - 12:
        same(decoded(PNG[:at] + extra + PNG[at:]), PHOTO)


@pytest.mark.parametrize("format", ["TGA", "PCX", "QOI", "SGI", "DDS", "DIB", "ICO"])
def test_pillows_rarer_formats_are_read(format):
    data = encode(PHOTO, format)
    same(decoded(data), np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"), (b"\0\0\0\x18ftypheic" + bytes(30), "HEIC")],
)
def test_what_is_no_damage_is_named_for_what_it_is(data, cause):
    with pytest.raises(fl.DataError, match=cause):
        decoded(data)
