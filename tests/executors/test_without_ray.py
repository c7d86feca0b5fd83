import sys

import pytest

import feedline as fl


def test_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match='extra "ray"'):
        fl.DataLoader([1], 1, executor="ray")
