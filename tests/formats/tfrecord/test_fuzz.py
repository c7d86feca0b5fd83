"""Mutated records with valid checksums, decoded with every index checked."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from feedline.formats.records.parser import Records
from feedline.formats.tfrecord.format import ExampleParser
from feedline.formats.tfrecord.tally import FeatureTally
from tests.examples import Message, UnpackedMessage, example, frame, listed, random_values, values_of

TELLING = [0, 1, 2, 4, 8, 0x0A, 0x0B, 0x0C, 0x0D, 0x12, 0x1A, 0x7F, 0x80, 0xFF]


def original(rng):
    def values(kind):
        made = random_values(rng, kind, int(rng.integers(4)))
        return [value[:5] for value in made] if kind == "bytes" else made

    features = {kind[0]: values(kind) for kind in ("int64", "float32", "bytes")}
    lists = {kind[0] * 2: [values(kind) for _ in range(rng.integers(3))] for kind in ("int64", "bytes")}
    return example(features, lists, [Message, UnpackedMessage][rng.integers(2)])


def mutated(rng, payload):
    data = bytearray(payload)
    for _ in range(rng.integers(1, 3)):
        at, how = int(rng.integers(len(data) + 1)), rng.integers(8)
        new = [b"", b"\xff" * 9 + b"\x01", rng.bytes(1), data[rng.integers(len(data) + 1) :][:9]]
        data[at : at + (len(data) if how == 7 else 1)] = new[how] if how < 4 else bytes([rng.choice(TELLING)])
    return bytes(data)


def fuzz(rounds):
    """Where protobuf and we both accept a record, the values must be the same."""
    rng, parser, tally = np.random.default_rng(0), ExampleParser(), FeatureTally({}, True)

    def records(payloads):
        ends = np.cumsum([len(payload) + 16 for payload in payloads])
        data = np.frombuffer(bytearray(b"".join(map(frame, payloads))), np.uint8)
        found = np.empty((3, len(payloads)), np.int64)
        assert parser.scan(data, True, found)[0] == len(payloads)
        assert (found[1] == ends).all()
        parser.scan(data[: rng.integers(len(data))][rng.integers(20) :], True, found.copy())
        return Records(data, *found)

    originals = [original(rng) for _ in range(200)]
    parser.survey(records(originals), tally, None)
    types, same, refused = tally.types(), 0, 0
    for _ in range(rounds):
        payloads = [mutated(rng, originals[number]) for number in rng.integers(200, size=20)]
        parser.survey(records(payloads), FeatureTally({}, True), None)
        columns, faults = parser.decode(records(payloads), types)
        cells = {name: c.to_pylist() if hasattr(c, "to_pylist") else c.gathered() for name, c in columns.items()}
        refused += len(faults)
        for row in set(range(len(payloads))) - set(faults):
            try:
                expected = values_of(payloads[row])
            except DecodeError:
                continue
            # protobuf sets a whole entry aside if it has an unknown field, so it may lack a feature that we read.
            for name in expected:
                assert repr(listed(cells[name][row])) == repr(expected[name]), payloads[row]
            same += 1
    assert min(same, refused) > rounds


@pytest.mark.slow
def test_no_record_crashes_the_decoder_or_makes_it_read_out_of_bounds(tmp_path):
    # A processor with no CRC instruction, so that the tables are tested too; and a cache that no other run shares.
    settings = {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_OPT": "0",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    code = "from tests.formats.tfrecord.test_fuzz import *; from tests.kernels.parse.test_framing import *; fuzz(300); "
    code += "test_the_checksum_is_crc32c_at_every_length_and_alignment()"
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, cwd=Path(__file__).parents[3], check=True)
