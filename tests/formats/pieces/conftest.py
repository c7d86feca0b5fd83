import pytest

from feedline.formats.pieces import cutter


@pytest.fixture
def small(monkeypatch):
    """Pieces of about 300 bytes, which is less than some records have."""
    monkeypatch.setattr(cutter, "MOST_BYTES", 300)
