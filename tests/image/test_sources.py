"""Images in folders and TFRecords."""

import hashlib
import json

import numpy as np
import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.image import CenterCrop, Decode, DecodeRaw, Pipeline, RandomResizedCrop
from tests.image.pictures import encode, photo, same

pytest.importorskip("simplejpeg")


def expected(shared, name, feature):
    return json.loads((shared / "tfrecord/expected.json").read_text())[name]["features"][feature]


@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize(
    ("name", "feature"), [("tfx_cifar10_png.tfrecord", "image"), ("tutorial_images_jpeg.tfrecords", "image_raw")]
)
def test_encoded_images_in_real_tfrecords(shared, source, name, feature):
    facts = expected(shared, name, feature)
    images = [row[feature] for row in source(shared / "tfrecord" / name).map(Pipeline(feature, Decode()))]
    assert len(images) == facts["n_values"]
    assert list(images[0].shape) == facts["first_image_shape"]
    assert len({image.shape for image in images}) == facts["distinct_shapes"]
    if "pixel_sum" in facts:
        assert sum(int(image.sum()) for image in images) == facts["pixel_sum"]


@pytest.mark.parametrize(
    ("name", "feature", "shape"),
    [
        ("dogs_raw.tfrecords", "image_raw", (128, 128, 3)),
        ("voc_raw_height_width.tfrecords", "image_raw", ("height", "width", 3)),
        ("voc_raw_height_width.tfrecords", "mask_raw", ("height", "width")),
    ],
)
def test_raw_images_in_real_tfrecords(shared, name, feature, shape):
    rows = list(fl.read(shared / "tfrecord" / name).map(Pipeline(feature, DecodeRaw(shape))))
    for row in rows:
        assert row[feature].shape[:2] == tuple(row.get(side, side) for side in shape[:2])
    pixels = b"".join(row[feature].tobytes() for row in rows)
    assert hashlib.sha256(pixels).hexdigest() == expected(shared, name, feature)["sha256_concat"]


def test_a_real_folder_gives_batches(shared):
    photos = fl.read(shared / "images/hymenoptera", fl.ImageFolder())
    batches = list(fl.DataLoader(photos.map(Pipeline("image", Decode(), RandomResizedCrop(32))), 16, shuffle=True))
    assert [batch["image"].shape for batch in batches] == [(16, 32, 32, 3)] * 2 + [(2, 32, 32, 3)]
    assert np.bincount(np.concatenate([batch["label"] for batch in batches])).tolist() == [18, 16]


def test_a_broken_jpeg_in_a_folder_is_named(tmp_path):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/good.jpg").write_bytes(encode(photo()))
    (tmp_path / "cats/cut.jpg").write_bytes(encode(photo())[:-200])
    with pytest.raises(fl.DataError, match="damaged or cut short") as caught:
        list(fl.DataLoader(fl.read(tmp_path, fl.ImageFolder()).map(Pipeline("image", Decode())), 2))
    assert caught.value.path == str(tmp_path / "cats/cut.jpg")


@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize(
    ("good", "decoder"), [(encode(photo()), Decode()), (bytes(48), DecodeRaw((4, 4, 3)))], ids="ER"
)
def test_a_bad_image_in_a_tfrecord_is_named_or_skipped(tmp_path, source, good, decoder):
    path = tmp_path / "images.tfrecord"
    fl.write(fl.as_dataset({"image": [good, good, good[:-20], good], "n": [0, 1, 2, 3]}), path)
    rows = source(path).map(Pipeline("image", decoder, CenterCrop(4)))
    with pytest.raises(fl.DataError) as caught:
        list(fl.DataLoader(rows, 2, shuffle=True))
    loader = fl.DataLoader(rows, 2, on_error="skip")
    with pytest.warns(UserWarning, match="images.tfrecord"):
        assert [batch["n"].tolist() for batch in loader] == [[0, 1], [3]]
    for error in caught.value, *loader.skipped:
        assert (error.path, error.record, error.column) == (str(path), 2, "image")


@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_pixels_read_in_place_equal_those_in_memory(tmp_path, monkeypatch, source, dtype):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    images = np.arange(9 * 24).astype(dtype).reshape(9, 4, 2, 3)
    notes = [b"x" * n for n in range(9)]  # which put the images at odd places
    fl.write({"a": notes, "image": [image.tobytes() for image in images]}, tmp_path / "images.tfrecord")
    records, pipeline = source(tmp_path / "images.tfrecord"), Pipeline("image", DecodeRaw((4, 2, 3), dtype))
    as_bytes = records.map(
        lambda row: {**row, "image": row["image"].replace(b"", b"")}
    )  # only the pipeline gets them in place
    for rows in records, fl.concat([records.keep("a", "image"), records]), as_bytes:
        for batch in fl.DataLoader(rows.map(pipeline), 4, shuffle=True):
            same(batch["image"], images[[note.count(b"x") for note in batch["a"]]])
