import numpy as np
import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.formats.records import reader


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, exactly, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def large(monkeypatch):
    """Treats every file as too large for memory, and reads it in chunks that cut its records."""
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    monkeypatch.setattr(reader, "CHUNK_BYTES", 97)


@pytest.fixture(params=["memory", "large", "stream"])
def source(request):
    """Each way of reading, in turn."""
    if request.param == "large":
        request.getfixturevalue("large")
    return fl.stream if request.param == "stream" else fl.read


@pytest.fixture
def plain():
    """Rows with lists for arrays and "nan" for NaN, so that they compare."""

    def value(item):
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        return "nan" if item != item else item

    return lambda rows: [{name: value(item) for name, item in row.items()} for row in rows]


@pytest.fixture
def rows(source, plain):
    return lambda *arguments: plain(source(*arguments))
