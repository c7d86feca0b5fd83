import io
import json
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps

import feedline as fl
from feedline.image import CropOrPad, Decode, DecodeRaw, Pipeline, Resize, decode
from tests.image.pictures import distance, encode, noise, photo, same, through

PHOTO = photo()
JPEG = encode(PHOTO, quality=95)


def decoded(data, mode="RGB"):
    return through([data], Decode(mode))[0]


def pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def test_every_real_image_has_its_upright_size_and_pillows_pixels(shared):
    expected = json.loads((shared / "images/expected.json").read_text())
    paths = [shared / "images" / name for name in expected]
    assert set(paths) == set((shared / "images").glob("*/**/*.*"))
    rows = fl.as_dataset({"image": paths}).map(Pipeline("image", Decode()))
    for path, facts, row in zip(paths, expected.values(), rows, strict=True):
        assert row["image"].shape == (*facts["upright_size"][::-1], 3), path
        if facts["mode"] in ("RGB", "L", "P") and not facts["transparency"]:
            assert distance(row["image"], pillow(path.read_bytes())) < 0.01, path


def test_odd_real_images_look_like_their_references(shared):
    def odd(name, mode="RGB"):
        return decoded(shared / "images/odd" / name, mode)

    assert distance(odd("exif_orientation_6.jpg"), odd("exif_orientation_1.jpg")) < 5
    assert distance(odd("cmyk.jpg"), odd("cmyk_reference_rgb.jpg")) < 10
    assert distance(odd("palette.png"), odd("rgba.png")) < 5
    grey = np.asarray(Image.open(shared / "images/odd/gray16.png"))
    assert np.abs(odd("gray16.png", "L")[..., 0] - grey / 257).max() < 1
    for name in "alpha.webp", "rgba.png", "palette.png":
        colour, alpha = np.split(odd(name, "RGBA").astype(float), [3], axis=2)
        assert alpha.min() == 0
        assert np.abs(odd(name) - (colour * alpha / 255 + 255 - alpha)).max() <= 1


@pytest.mark.parametrize(
    ("format", "stored", "options"),
    [
        *[(format, "RGB", {}) for format in ("PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")],
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"subsampling": 0, "restart_marker_rows": 1}),
        ("JPEG", "CMYK", {}),
        ("TIFF", "CMYK", {}),
        ("PNG", "RGBA", {}),
    ],
)
def test_each_format_decodes_to_each_mode(format, stored, options):
    data = encode(Image.fromarray(PHOTO).convert(stored), format, **options)
    for mode in "RGB", "L", "RGBA":
        assert distance(decoded(data, mode), np.atleast_3d(Image.fromarray(PHOTO).convert(mode))) < 6


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled_and_not_clipped(format):
    data = encode(np.array([[0, 257, 32896, 65535]], np.uint16), format)
    assert decoded(data)[0].tolist() == [[level] * 3 for level in (0, 1, 128, 255)]


def test_measurements_are_refused_and_not_clipped():
    with pytest.raises(fl.DataError, match="float32 measurements"):
        decoded(encode(np.full((2, 2), 0.5, np.float32), "TIFF"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_each_exif_orientation_comes_upright(format):
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif.update({0x010F: "maker", 0x0112: orientation})
        if format in ("TIFF", "AVIF") and orientation in (0, 9):
            continue
        data = encode(photo(40, 70), format, exif=exif)
        assert distance(decoded(data), pillow(data)) < 0.01


def test_damaged_exif_leaves_the_image_as_stored():
    same(decoded(encode(PHOTO, quality=95, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")), decoded(JPEG))


@pytest.mark.parametrize(
    "data",
    [
        JPEG + b"a phone's trailer",
        JPEG[:-2] + bytes(40) + JPEG[-2:],
        JPEG.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
        JPEG.replace(b"JFIF\0\x01", b"JFIF\0\x07", 1),
    ],
    ids=["trailer", "padded end", "gap between headers", "unknown JFIF version"],
)
def test_harmless_quirks_give_the_clean_files_pixels(data):
    assert distance(decoded(data), decoded(JPEG)) < 0.01


def test_bytes_paths_and_hugging_face_values_decode_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(decode, "HELD_BYTES", len(JPEG))  # so that the second file is read again
    path = tmp_path / "really a jpeg.png"
    path.write_bytes(JPEG)
    structs = [{"bytes": JPEG, "path": "elsewhere.jpg"}, {"bytes": None, "path": str(path)}]
    for column in (
        [JPEG, bytearray(JPEG)],
        [path, str(path)],
        [Image.open(io.BytesIO(JPEG))] * 2,
        pa.array([b"", JPEG, JPEG])[1:],
        pa.array([str(path)] * 2),
        pa.array(structs),
    ):
        batch = fl.as_dataset({"image": column}).map(Pipeline("image", Decode())).take([0, 1])
        same(batch["image"], np.stack([decoded(JPEG)] * 2))


def vast_png(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(99)))


MIDDLE = (JPEG.index(b"\xff\xda") + len(JPEG)) // 2
BROKEN = {
    "cut short": (JPEG[:MIDDLE], "damaged or cut short"),
    "cut and closed": (JPEG[:MIDDLE] + b"\xff\xd9", "damaged or cut short"),
    "a part twice": (JPEG[:MIDDLE] + JPEG[MIDDLE - 300 :], "damaged or cut short"),
    "cut header": (JPEG[:100], "damaged or cut short"),
    "cut CMYK": (encode(Image.fromarray(PHOTO).convert("CMYK"))[:-300] + b"\xff\xd9", "damaged or cut short"),
    "cut PNG": (encode(PHOTO, "PNG")[:-200], "damaged or cut short"),
    "empty": (b"", "is empty"),
    "missing": (None, "is missing"),
    "web page": (b"<html>404</html>", "begin b'<html>404"),
    "PostScript": (encode(PHOTO, "EPS"), "none of JPEG"),
    "path as bytes": (b"photos/1.jpg", "cast the column to str"),
    "vast JPEG": (JPEG.replace(struct.pack(">BHH", 8, 48, 64), struct.pack(">BHH", 8, 60000, 60000)), "into tiles"),
    "vast PNG": (vast_png(100_000), "into tiles"),
}


@pytest.mark.parametrize(("data", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_image_is_named_or_skipped(data, message):
    rows = fl.as_dataset({"image": pa.array([JPEG, data, JPEG]), "n": [0, 1, 2]}).map(Pipeline("image", Decode()))
    with pytest.raises(fl.DataError, match=f'^row 1, column "image": .*{message}'):
        list(fl.DataLoader(rows, 3))
    loader = fl.DataLoader(rows, 3, on_error="skip")
    with pytest.warns(UserWarning, match=message):
        (batch,) = loader
    assert batch["n"].tolist() == [0, 2]
    same(batch["image"], np.stack([decoded(JPEG)] * 2))
    assert [error.record for error in loader.skipped] == [1]


def test_an_error_names_the_table_and_the_file_that_it_points_to(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(JPEG[:MIDDLE])
    (tmp_path / "list.csv").write_text(f"image,label\n{tmp_path / 'cut.jpg'},0\n{tmp_path / 'gone.jpg'},1\n")
    rows = fl.read(tmp_path / "list.csv").map(Pipeline("image", Decode()))
    with pytest.raises(fl.DataError, match=r'list\.csv, line 2, column "image": .*cut\.jpg": the JPEG is damaged'):
        rows[0]
    with pytest.raises(fl.DataError, match=r'list\.csv, line 3, column "image": .*gone\.jpg": there is no such file'):
        rows[1]


def test_the_pixel_limit_holds_for_files_and_for_what_steps_make():
    with pytest.raises(fl.DataError, match="8,192 x 16,385 pixels, over the limit of 134,217,728"):
        through([JPEG.replace(struct.pack(">BHH", 8, 48, 64), struct.pack(">BHH", 8, 8192, 16385))], Decode())
    with pytest.raises(fl.DataError, match=r"\(1, 60000, 3\).*larger than the limit"):
        through([encode(np.zeros((1, 60000, 3), np.uint8), "PNG")], Decode(), Resize(256))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP"])
def test_randomly_damaged_files_decode_or_are_skipped(format, monkeypatch):
    monkeypatch.setattr("feedline.image.decode.MAX_PIXELS", 10**6)  # a damaged size would take long to fill
    rng = np.random.default_rng(0)
    exif = Image.Exif()
    exif[0x0112] = 6
    files = np.tile(np.frombuffer(encode(photo(16, 24), format, exif=exif), np.uint8), (200, 1))
    for file in files:
        file[rng.integers(0, min(len(file), rng.choice([60, 250, 2000])), 2)] = rng.integers(0, 256, 2)
    pipeline = Pipeline("image", Decode(), CropOrPad(8, 8))
    loader = fl.DataLoader(
        fl.as_dataset({"image": [file.tobytes() for file in files]}).map(pipeline), 4, on_error="skip"
    )
    good = sum(len(batch["image"]) for batch in loader)
    assert 0 < len(loader.skipped) == 200 - good


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("form", [list, pa.array])
def test_raw_bytes_take_their_shapes_from_columns(dtype, form):
    rng = np.random.default_rng(0)
    images = [noise(rng, *shape).astype(dtype) for shape in [(3, 5, 3), (7, 1, 1), (2, 2, 4), (5, 3, 3)]]
    sizes = dict(zip("hwc", np.array([image.shape for image in images]).T, strict=True))
    rows = fl.as_dataset({"image": form([image.tobytes() for image in images]), **sizes})
    for row, image in zip(rows.map(Pipeline("image", DecodeRaw(("h", "w", "c"), dtype))), images, strict=True):
        same(row["image"], image)


@pytest.mark.parametrize(
    ("data", "height", "width", "message"),
    [
        (bytes(11), 2, 2, r"found 11 bytes, but the shape \(2, 2, 3\) of uint8 takes 12"),
        (bytes(13), 2, 2, "found 13 bytes"),
        (bytes(12), -2, -2, "is no image"),
        (b"", 0, 2, "is no image"),
        (bytes(12), 2**62 + 1, 4, "found 12 bytes"),  # which wraps around to 12 in 64 bits
        (JPEG, 48, 64, r"JPEG file: use Decode\(\)"),
        (None, 2, 2, "is missing"),
        (bytes(12), None, 2, "is missing"),
    ],
    ids=["short", "long", "negative", "empty", "overflow", "encoded", "no bytes", "no height"],
)
def test_bytes_that_do_not_fit_the_shape_are_named_or_skipped(data, height, width, message):
    rows = fl.as_dataset({"image": pa.array([bytes(12), data]), "h": [2, height], "w": [2, width]})
    rows = rows.map(Pipeline("image", DecodeRaw(("h", "w", 3))))
    with pytest.raises(fl.DataError, match=f"^row 1, column .*{message}"):
        rows.take([0, 1])
    loader = fl.DataLoader(rows, 2, on_error="skip")
    with pytest.warns(UserWarning, match=message):
        assert [batch["image"].shape for batch in loader] == [(1, 2, 2, 3)]
