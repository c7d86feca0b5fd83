"""Manifests that were written by earlier releases open, and files are still cut as they were, which states count on."""

import json

import pytest

import feedline as fl
from feedline.formats.pieces import counting, manifest
from tests.formats.pieces.cutting import KINDS, plain, rows_of
from tests.stored_manifest import COUNTS, SAMPLED, digests
from tests.stored_sources import SAMPLES


@pytest.mark.parametrize("kind", SAMPLED)
@pytest.mark.parametrize("version", range(1, manifest.VERSION + 1))
def test_a_manifest_opens_and_has_the_pieces_that_a_scan_finds(monkeypatch, version, kind):
    folder = SAMPLES / f"manifest-v{version}"
    stream = fl.stream(folder / kind, KINDS[kind][1])
    scanned = counting.scanned(stream._cutter())
    monkeypatch.setattr(counting, "scanned", None)
    pieces = stream._pieces(True, None)
    assert pieces._table.tolist() == scanned.table.tolist()
    assert pieces.counts.sum() == sum(COUNTS)
    assert rows_of(pieces) == plain(stream)
    assert digests(folder, kind) == json.loads((folder / "digests.json").read_text())[kind]
