import numpy as np

from feedline.kernels.parse import framing
from tests.examples import frame, masked


def test_the_checksum_is_crc32c_at_every_length_and_alignment():
    data = np.random.default_rng(0).integers(0, 256, 20_000, np.uint8)
    for start in range(8, 17):
        for size in [*range(40), 3071, 3072, 3073, 6144, 19_001]:
            expected = masked(data[start : start + size].tobytes())
            assert framing.checksum(data, start, start + size).to_bytes(4, "little") == expected


def test_frames_are_found_alike_wherever_the_data_is_cut():
    parts = [frame(b""), frame(b"x" * 30), b"damage" * 5, frame(b"y", 2**60), frame(b"z"), frame(b"cut short")[:-2]]
    data = np.frombuffer(bytearray(b"".join(parts)), np.uint8)
    for cut in range(len(data)):
        found, ends, at = np.empty((3, 9), np.int64), [], 0
        for stop, final in (cut, False), (len(data), True):
            count, used, _ = framing.scan_frames(data[at:stop], final, 1000, found)
            ends += (found[1, :count] + at).tolist()
            at += used
        assert ends == np.cumsum(list(map(len, parts))).tolist()
