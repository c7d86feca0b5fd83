"""TFRecord files between feedline and TensorFlow itself, in both directions."""

import numpy as np
import pytest
import tensorflow as tf

import feedline as fl
from tests.examples import listed, random_features, random_values

COMPRESSIONS = ["", "GZIP", "ZLIB"]
DTYPES = {"int64": tf.int64, "float32": tf.float32, "bytes": tf.string}
SPEC = {
    f"{kind}/{form}": feature
    for kind, dtype in DTYPES.items()
    for form, feature in [
        ("one", tf.io.FixedLenFeature([], dtype)),
        ("six", tf.io.FixedLenFeature([2, 3], dtype)),
        ("any", tf.io.VarLenFeature(dtype)),
        ("absent", tf.io.FixedLenFeature([2], dtype, [b"a", b""] if kind == "bytes" else [7, -1])),
    ]
}


def feature(name, values):
    if name.startswith("bytes"):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if name.startswith("int64"):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def features(row):
    return tf.train.Features(feature={name: feature(name, values) for name, values in row.items()})


def write(path, messages, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for message in messages:
            writer.write(message.SerializeToString())
    return str(path)


def parsed(paths, compression):
    rows = tf.data.TFRecordDataset(paths, compression).map(lambda record: tf.io.parse_single_example(record, SPEC))
    return [{name: listed(getattr(value, "values", value).numpy()) for name, value in row.items()} for row in rows]


def as_lists(rows):
    return [{name: listed(value) for name, value in row.items()} for row in rows]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    return [random_features(rng) for _ in range(300)]


@pytest.mark.parametrize("how", [fl.read, fl.stream])
@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_we_read_what_it_wrote(tmp_path, rows, how, compression):
    path = write(tmp_path / "a-00000-of-00001", (tf.train.Example(features=features(row)) for row in rows), compression)
    assert as_lists(how(path, fl.TFRecord(SPEC))) == parsed(path, compression)
    assert as_lists(how(path)) == [
        {n: v[0] if n.endswith("one") else v for n, v in row.items()} for row in as_lists(rows)
    ]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_it_reads_what_we_wrote(tmp_path, rows, compression):
    theirs = write(tmp_path / "theirs", (tf.train.Example(features=features(row)) for row in rows))
    ours = fl.write(rows, tmp_path / "ours", fl.TFRecord(compression=compression), shards=3)
    assert parsed(ours, compression) == parsed(theirs, "")


def test_sequence_examples_go_there_and_back_unchanged(tmp_path):
    rng = np.random.default_rng(1)

    def steps(name, width):
        counts = [width or int(rng.integers(4)) for _ in range(rng.integers(5))]
        return tf.train.FeatureList(feature=[feature(name, random_values(rng, name, count)) for count in counts])

    messages = [
        tf.train.SequenceExample(
            context=features({"int64/label": [number]}),
            feature_lists={"feature_list": {n: steps(n, w) for n, w in [("float32", 3), ("int64", 0), ("bytes", 2)]}},
        )
        for number in range(100)
    ]
    ds = fl.read(write(tmp_path / "theirs", messages))
    assert ds[7]["float32"].shape == (len(messages[7].feature_lists.feature_list["float32"].feature), 3)
    back = tf.data.TFRecordDataset(fl.write(ds, tmp_path / "ours.tfrecord")).as_numpy_iterator()
    assert list(map(tf.train.SequenceExample.FromString, back)) == messages
