"""`standardize`, `encode_labels` and `hash_labels` beside scikit-learn's scaler, encoder and hash."""

import numpy as np
import pytest
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.utils import murmurhash3_32

import feedline as fl

NAMES = ["a", "b", "c"]


def table(matrix):
    return fl.as_dataset({name: column.tolist() for name, column in zip(NAMES, matrix.T, strict=True)})


def test_standardize_gives_the_standard_scalers_values():
    rng = np.random.default_rng(0)
    train, valid = rng.normal([0, 1e9, 5], [1, 3, 0], (100_000, 3)), rng.normal([0, 1e9, 5], 2, (500, 3))
    train[rng.random(train.shape) < 0.1] = valid[7] = np.nan
    scaler, ours = StandardScaler().fit(train), table(train).standardize(NAMES)
    np.testing.assert_allclose(list(ours.moments.values()), np.c_[scaler.mean_, scaler.var_**0.5], rtol=1e-7)
    for rows in train, valid:
        found = table(rows).standardize(NAMES, ours.moments).stack("x", NAMES).column("x")
        np.testing.assert_allclose(found, scaler.transform(rows), atol=1e-5)
    as_matrix = fl.as_dataset({"x": train}).standardize("x").column("x")
    np.testing.assert_allclose(as_matrix, scaler.transform(train), atol=1e-5)


def labels(seed, rows):
    numbers = np.random.default_rng(seed).zipf(1.2, (rows, 3)) % 3000
    return np.array([(f"{'Aaé😀'[a % 4]}{a}", b - 9, c / 4) for a, b, c in numbers.tolist()], object)


def ids(rows):
    return rows.stack("ids", NAMES, "int64").column("ids")


def test_encode_labels_gives_the_ordinal_encoders_numbers():
    train, valid = labels(0, 5000), labels(1, 2000)
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1).fit(train)
    plain = table(train).encode_labels(NAMES)
    assert list(plain.classes.values()) == [classes.tolist() for classes in encoder.categories_]
    np.testing.assert_array_equal(ids(plain), encoder.transform(train))
    classes = table(train).encode_labels(NAMES, unknown="<unk>").classes
    found = ids(table(valid).encode_labels(NAMES, classes, unknown="<unk>"))
    np.testing.assert_array_equal(found, encoder.transform(valid) + 1)


@pytest.mark.parametrize(
    ("ours", "theirs"), [({"min_freq": 5}, {"min_frequency": 5}), ({"max_size": 6}, {"max_categories": 6})]
)
def test_the_same_labels_are_rare(ours, theirs):
    """Their class comes last there, and first here."""
    train = labels(0, 5000)
    expected = OrdinalEncoder(**theirs).fit_transform(train)
    found = ids(table(train).encode_labels(NAMES, unknown="<unk>", **ours))
    np.testing.assert_array_equal(found, (expected + 1) % (expected.max(0) + 1))


@pytest.mark.parametrize("buckets", [2, 1000, 2**32])
def test_the_hash_is_murmurhash3(buckets):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("ab 7é漢😀"), size)) for size in range(70) for _ in range(10)]
    numbers = rng.integers(-(2**63), 2**63, len(texts)).tolist()
    hashed = fl.as_dataset({"text": texts, "id": numbers}).hash_labels(["text", "id"], buckets)
    for name, values in {"text": texts, "id": numbers}.items():
        expected = [1 + murmurhash3_32(str(value), positive=True) % (buckets - 1) for value in values]
        assert hashed.column(name).tolist() == expected
