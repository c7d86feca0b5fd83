import numpy as np
import pytest

from feedline.kernels import permutation as kernels

WORD = 2**64 - 1


def mix(x):
    x &= WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB & WORD
    return x ^ x >> 31


def nth(key, count):
    return mix(key + 0x9E3779B97F4A7C15 * count)


def feistel(key, size, value):
    bits = max(2, (size - 1).bit_length())
    low_bits, high_bits = bits // 2, bits - bits // 2
    while True:
        high, low = divmod(value, 2**low_bits)
        for pair in (1, 3, 5, 7):
            high ^= mix(nth(key, pair) + low) % 2**high_bits
            low ^= mix(nth(key, pair + 1) + high) % 2**low_bits
        value = high * 2**low_bits + low
        if value < size:
            return value


@pytest.mark.parametrize("size", [4097, 8192, 10**6, 10**10])
def test_feistel_equals_plain_python(size):
    positions = np.arange(size - 1100, size)
    out = np.empty_like(positions)
    kernels.feistel(np.uint64(2**62 + 7), size, positions, out)
    assert out.tolist() == [feistel(2**62 + 7, size, position) for position in positions.tolist()]


def test_fisher_yates_equals_plain_python():
    expected = list(range(300))
    for i in range(300):
        j = nth(99, i + 1) % (i + 1)
        expected[i], expected[j] = expected[j], expected[i]
    out = np.empty(300, np.int64)
    kernels.fisher_yates(np.uint64(99), out)
    assert out.tolist() == expected


def test_uniform_equals_plain_python():
    out = np.empty(50)
    kernels.uniform(np.uint64(5), np.arange(50), out)
    assert out.tolist() == [(nth(5, position + 1) >> 11) / 2**53 for position in range(50)]
