"""Image pipelines against real TensorFlow, on files that it wrote."""

import numpy as np
import pytest
import tensorflow as tf

import feedline as fl
from feedline.image import CropOrPad, Decode, DecodeRaw, Normalize, Pipeline, Resize

SIZES = ("height", "width", "depth")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Each side is smaller than the crop, equal to it and larger, by odd and even amounts."""
    path = tmp_path_factory.mktemp("images") / "train.tfrecord"
    rng = np.random.default_rng(0)
    shapes = [(height, width, 3) for height in (1, 150, 199, 200, 201, 203, 260) for width in (1, 297, 300, 301, 346)]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for label, shape in enumerate(shapes):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(rng.bytes(int(np.prod(shape))))
            for name, number in zip((*SIZES, "label"), (*shape, label), strict=True):
                example.features.feature[name].int64_list.value.append(number)
            writer.write(example.SerializeToString())
    return path


@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize("size", [(200, 300), (199, 301), (3, 2)])
def test_raw_pipeline_gives_tensorflows_values(path, source, size):
    def parse(record):
        features = {name: tf.io.FixedLenFeature([], tf.int64) for name in (*SIZES, "label")}
        row = tf.io.parse_single_example(record, features | {"image": tf.io.FixedLenFeature([], tf.string)})
        image = tf.reshape(tf.io.decode_raw(row["image"], tf.uint8), [row[name] for name in SIZES])
        return tf.image.resize_with_crop_or_pad((tf.cast(image, tf.float32) - 118) / 85, *size), row["label"]

    def by_label(batches):
        images, labels = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        assert sorted(labels) == list(range(35)) != list(labels)
        return images[np.argsort(labels)]

    records = tf.data.TFRecordDataset(str(path))
    theirs = list(records.map(parse).shuffle(1000, seed=0).batch(8).as_numpy_iterator())
    rows = source(path).map(Pipeline("image", DecodeRaw(SIZES), Normalize(118, 85), CropOrPad(*size)))
    ours = [(batch["image"], batch["label"]) for batch in fl.DataLoader(rows, 8, shuffle=True)]
    assert [(x.shape, x.dtype) for x, _ in ours] == [(x.shape, x.dtype) for x, _ in theirs]
    # Inside a graph, TensorFlow may turn the division into a product, which changes the last bit.
    np.testing.assert_array_max_ulp(by_label(ours), by_label(theirs), 1)
    np.testing.assert_array_equal(by_label(ours), [parse(record)[0] for record in records])


def test_real_photos_decode_and_resize_as_in_tensorflow(shared):
    paths = sorted((shared / "images/hymenoptera").glob("*/*.jpg"))
    decoded = fl.as_dataset({"image": paths}).map(Pipeline("image", Decode()))
    for path, row in zip(paths, decoded, strict=True):
        np.testing.assert_array_equal(
            row["image"], tf.io.decode_jpeg(path.read_bytes(), 3, dct_method="INTEGER_ACCURATE")
        )
    for antialias in True, False:
        resized = decoded.map(Pipeline("image", Resize((111, 224), antialias=antialias))).column("image")
        theirs = [tf.image.resize(row["image"], (111, 224), antialias=antialias) for row in decoded]
        assert np.abs(resized - np.array(theirs)).max() < 0.52
